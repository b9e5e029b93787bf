_base_ = "yolo11_seg.py"

model = dict(
    backbone=dict(type="DHGNetV2", preset="text"),
    neck=dict(type="BiFPN", upsample=dict(type="CARAFE")),
)
