# YOLOv7-tiny (Wang et al., 2023) under YOLOv5's head and anchors. Widths are final.
_base_ = "yolov5_seg.py"

_act = "LeakyReLU"
_backbone = [
    dict(type="Conv", out_channels=32, kernel=3, stride=2, act=_act),
    dict(type="Conv", out_channels=64, kernel=3, stride=2, act=_act),
    dict(type="ELAN", out_channels=64, act=_act),
    dict(type="MaxPool"),
    dict(type="ELAN", out_channels=128, act=_act),
    dict(type="MaxPool"),
    dict(type="ELAN", out_channels=256, act=_act),
    dict(type="MaxPool"),
    dict(type="ELAN", out_channels=512, act=_act, name="stage5"),
    dict(type="Conv", out_channels=256, act=_act, name="bypass"),
    dict(type="SPPF", out_channels=256, act=_act, inputs=["stage5"]),
    dict(type="Conv", out_channels=256, act=_act, inputs=["above", "bypass"]),
]
_neck = [
    dict(type="Conv", out_channels=128, act=_act, inputs=["P5"]),
    dict(type="Nearest", name="up5"),
    dict(type="Conv", out_channels=128, act=_act, inputs=["P4"]),
    dict(type="ELAN", out_channels=128, act=_act, inputs=["above", "up5"], name="top4"),
    dict(type="Conv", out_channels=64, act=_act),
    dict(type="Nearest", name="up4"),
    dict(type="Conv", out_channels=64, act=_act, inputs=["P3"]),
    dict(type="ELAN", out_channels=64, act=_act, inputs=["above", "up4"], name="out3"),
    dict(type="Conv", out_channels=128, kernel=3, stride=2, act=_act),
    dict(type="ELAN", out_channels=128, act=_act, inputs=["above", "top4"], name="out4"),
    dict(type="Conv", out_channels=256, kernel=3, stride=2, act=_act),
    dict(type="ELAN", out_channels=256, act=_act, inputs=["above", "P5"], name="out5"),
    dict(type="Conv", out_channels=128, kernel=3, act=_act, inputs=["out3"]),
    dict(type="Conv", out_channels=256, kernel=3, act=_act, inputs=["out4"]),
    dict(type="Conv", out_channels=512, kernel=3, act=_act, inputs=["out5"]),
]
model = dict(scale=None, backbone=dict(layers=_backbone), neck=dict(layers=_neck))
