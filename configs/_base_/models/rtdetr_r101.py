_base_ = "rtdetr_r50.py"

model = dict(backbone=dict(depth=101), neck=dict(width=384, hidden=2048))
