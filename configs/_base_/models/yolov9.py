# YOLOv9s (Wang et al., 2024): GELAN, without the auxiliary branch. Widths are nominal; the published scale is s.
_base_ = "yolo11_seg.py"

_backbone = [
    dict(type="Conv", out_channels=64, kernel=3, stride=2),
    dict(type="Conv", out_channels=128, kernel=3, stride=2),
    dict(type="ELAN", out_channels=128),
    dict(type="AConv", out_channels=256),
    dict(type="GELAN", out_channels=256),
    dict(type="AConv", out_channels=384),
    dict(type="GELAN", out_channels=384),
    dict(type="AConv", out_channels=512),
    dict(type="GELAN", out_channels=512),
    dict(type="SPPF", out_channels=512),
]
_neck = [
    dict(type="Nearest", inputs=["P5"]),
    dict(type="GELAN", out_channels=384, inputs=["above", "P4"], name="top4"),
    dict(type="Nearest"),
    dict(type="GELAN", out_channels=256, inputs=["above", "P3"]),
    dict(type="AConv", out_channels=192),
    dict(type="GELAN", out_channels=384, inputs=["above", "top4"]),
    dict(type="AConv", out_channels=256),
    dict(type="GELAN", out_channels=512, inputs=["above", "P5"]),
]
model = dict(
    scale="s",
    backbone=dict(type="GraphBackbone", layers=_backbone),
    neck=dict(_delete_=True, type="GraphNeck", layers=_neck),
    box_head=dict(dense_classes=True),
    mask_head=None,
)
