# The paper gives the size, batch, epochs and rate. docs/scm-detr.md has the rest.
data = dict(
    img_size=640,
    batch_size=4,
    augment=[
        dict(type="RandomAffine", scale=0.5, translate=0.1),
        dict(type="RandomFlip", horizontal=0.5),
        dict(type="RandomHSV", hue=0.015, saturation=0.7, value=0.4),
    ],
)
optimizer = dict(type="AdamW", lr=1e-4, weight_decay=1e-4)
# The warm-up is 2,000 of the 50,000 steps that PGD takes.
schedule = dict(epochs=50, warmup_share=0.04, final_lr=1.0, clip_norm=0.1, ema_ramp=2000)
