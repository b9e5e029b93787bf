# For a few hundred images, from scratch. Warm-up, decay and the weight average all scale with the length of the run.
optimizer = dict(type="Muon", lr=0.005, weight_decay=0.05)
schedule = dict(
    epochs="auto",  # the usual number, or as many as a small data set needs to reach `min_steps`
    usual_epochs=200,
    min_steps=2000,
    warmup_share=0.03,
    decay_share=0.7,
    final_lr=0.02,
    clip_norm=10,
    patience=100,
)
