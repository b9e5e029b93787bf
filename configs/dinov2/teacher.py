# What `--teacher auto` and `crayfish label` train on a few checked labels. They set `data.variants` to suit the count.
_base_ = "dinov2_s.py"

load_from = "starter"
model = dict(backbone=dict(cache_gb=2))
optimizer = dict(lr=0.003)
schedule = dict(usual_epochs=10, min_steps=1000, val_interval=1000)
