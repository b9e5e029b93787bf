# YOLOv7 (Wang et al., 2023) under YOLOv5's head, with its own anchors. Widths are final.
_base_ = "yolov5_seg.py"

_backbone = [
    dict(type="Conv", out_channels=32, kernel=3),
    dict(type="Conv", out_channels=64, kernel=3, stride=2),
    dict(type="Conv", out_channels=64, kernel=3),
    dict(type="Conv", out_channels=128, kernel=3, stride=2),
    dict(type="ELAN", out_channels=256, expansion=0.25, convs=2),
    dict(type="PoolAndConv", out_channels=256),
    dict(type="ELAN", out_channels=512, expansion=0.25, convs=2),
    dict(type="PoolAndConv", out_channels=512),
    dict(type="ELAN", out_channels=1024, expansion=0.25, convs=2),
    dict(type="PoolAndConv", out_channels=1024),
    dict(type="ELAN", out_channels=1024, expansion=0.25, convs=2, name="stage5"),
    dict(type="Conv", out_channels=512, name="bypass"),
    dict(type="Conv", out_channels=512, inputs=["stage5"]),
    dict(type="Conv", out_channels=512, kernel=3),
    dict(type="SPPF", out_channels=512, expansion=1.0),
    dict(type="Conv", out_channels=512, kernel=3),
    dict(type="Conv", out_channels=512, inputs=["above", "bypass"]),
]
_neck = [
    dict(type="Conv", out_channels=256, inputs=["P5"]),
    dict(type="Nearest", name="up5"),
    dict(type="Conv", out_channels=256, inputs=["P4"]),
    dict(type="ELAN", out_channels=256, expansion=1.0, links=4, narrow=True, inputs=["above", "up5"], name="top4"),
    dict(type="Conv", out_channels=128),
    dict(type="Nearest", name="up4"),
    dict(type="Conv", out_channels=128, inputs=["P3"]),
    dict(type="ELAN", out_channels=128, expansion=1.0, links=4, narrow=True, inputs=["above", "up4"], name="out3"),
    dict(type="PoolAndConv", out_channels=256),
    dict(type="ELAN", out_channels=256, expansion=1.0, links=4, narrow=True, inputs=["above", "top4"], name="out4"),
    dict(type="PoolAndConv", out_channels=512),
    dict(type="ELAN", out_channels=512, expansion=1.0, links=4, narrow=True, inputs=["above", "P5"], name="out5"),
    dict(type="Conv", out_channels=256, kernel=3, inputs=["out3"]),
    dict(type="Conv", out_channels=512, kernel=3, inputs=["out4"]),
    dict(type="Conv", out_channels=1024, kernel=3, inputs=["out5"]),
]
_anchors = [
    [(12, 16), (19, 36), (40, 28)],
    [(36, 75), (76, 55), (72, 146)],
    [(142, 110), (192, 243), (459, 401)],
]
model = dict(scale=None, backbone=dict(layers=_backbone), neck=dict(layers=_neck), box_head=dict(anchors=_anchors))
