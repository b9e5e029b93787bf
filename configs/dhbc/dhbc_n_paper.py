# The paper gives the size, batch, epochs, rate, momentum and kinds of augmentation. docs/dhbc.md has the rest.
_base_ = ["../_base_/models/dhbc.py", "../_base_/runtime.py"]

data = dict(
    img_size=640,
    batch_size=16,
    augment=[
        dict(type="Mosaic", prob=1.0, off_last=0.05),
        dict(type="RandomAffine", scale=0.5, degrees=180, translate=0.1),
        dict(type="RandomFlip", horizontal=0.5, vertical=0.5),
        dict(type="RandomHSV", hue=0.015, saturation=0.7, value=0.4),
        dict(type="GaussianBlur", prob=1 / 6),
        dict(type="GaussianNoise", prob=1 / 6),
        dict(type="SaltAndPepper", prob=1 / 6),
    ],
)
optimizer = dict(type="SGD", lr=0.001, momentum=0.937, nesterov=True, weight_decay=5e-4)
schedule = dict(
    epochs=200,
    warmup_share=0.015,
    warmup_steps=25,
    decay_share=1.0,
    final_lr=0.01,
    accumulate=4,
    loss_scale=64,  # gradients are summed over the 64 images of a step
    clip_norm=10,
    ema_ramp=2000,
    patience=100,
)
