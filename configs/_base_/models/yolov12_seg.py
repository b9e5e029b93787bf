# YOLOv12 (Tian et al., 2025). Widths and repeats are nominal; the published scale is n.
_base_ = "yolo11_seg.py"

_backbone = [
    dict(type="Conv", out_channels=64, kernel=3, stride=2),
    dict(type="Conv", out_channels=128, kernel=3, stride=2),
    dict(type="C3k2", out_channels=256, repeats=2, expansion=0.25),
    dict(type="Conv", out_channels=256, kernel=3, stride=2),
    dict(type="C3k2", out_channels=512, repeats=2, expansion=0.25),
    dict(type="Conv", out_channels=512, kernel=3, stride=2),
    dict(type="A2C2f", out_channels=512, repeats=4, areas=4),
    dict(type="Conv", out_channels=1024, kernel=3, stride=2),
    dict(type="A2C2f", out_channels=1024, repeats=4, areas=1),
]
_neck = [
    dict(type="Nearest", inputs=["P5"]),
    dict(type="A2C2f", out_channels=512, repeats=2, inputs=["above", "P4"], name="top4"),
    dict(type="Nearest"),
    dict(type="A2C2f", out_channels=256, repeats=2, inputs=["above", "P3"]),
    dict(type="Conv", out_channels=256, kernel=3, stride=2),
    dict(type="A2C2f", out_channels=512, repeats=2, inputs=["above", "top4"]),
    dict(type="Conv", out_channels=512, kernel=3, stride=2),
    dict(type="C3k2", out_channels=1024, repeats=2, nested=True, inputs=["above", "P5"]),
]
model = dict(
    backbone=dict(type="GraphBackbone", layers=_backbone),
    neck=dict(_delete_=True, type="GraphNeck", layers=_neck),
)
