_base_ = "rtdetr_r18.py"

model = dict(backbone=dict(depth=50), neck=dict(expansion=1.0), decoder=dict(layers=6))
