# YOLOv10s (Wang et al., 2024): two heads, and no NMS. Widths and repeats are nominal; the published scale is s.
_base_ = "yolo11_seg.py"

_backbone = [
    dict(type="Conv", out_channels=64, kernel=3, stride=2),
    dict(type="Conv", out_channels=128, kernel=3, stride=2),
    dict(type="C2f", out_channels=128, repeats=2),
    dict(type="Conv", out_channels=256, kernel=3, stride=2),
    dict(type="C2f", out_channels=256, repeats=4),
    dict(type="SCDown", out_channels=512),
    dict(type="C2f", out_channels=512, repeats=4),
    dict(type="SCDown", out_channels=1024),
    dict(type="C2fCIB", out_channels=1024, repeats=2),
    dict(type="SPPF", out_channels=1024),
    dict(type="C2PSA", repeats=2),
]
_neck = [
    dict(type="Nearest", inputs=["P5"]),
    dict(type="C2f", out_channels=512, repeats=2, residual=False, inputs=["above", "P4"], name="top4"),
    dict(type="Nearest"),
    dict(type="C2f", out_channels=256, repeats=2, residual=False, inputs=["above", "P3"]),
    dict(type="Conv", out_channels=256, kernel=3, stride=2),
    dict(type="C2f", out_channels=512, repeats=2, residual=False, inputs=["above", "top4"]),
    dict(type="SCDown", out_channels=512),
    dict(type="C2fCIB", out_channels=1024, repeats=2, inputs=["above", "P5"]),
]
model = dict(
    scale="s",
    backbone=dict(type="GraphBackbone", layers=_backbone),
    neck=dict(_delete_=True, type="GraphNeck", layers=_neck),
    mask_head=None,
    one_to_one=True,
    nms_iou=None,
)
