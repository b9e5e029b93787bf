# Our design beside the paper's network and its baseline, with and without ImageNet weights.
variants = {
    "YOLO11n-seg": dict(config="../yolo/yolo11n_seg.py"),
    "YOLOv11n-DHBC": dict(config="../dhbc/dhbc_n.py"),
    "dhbc_fast, from scratch": dict(config="../dhbc/dhbc_fast.py", options={"model.backbone.pretrained": False}),
    "dhbc_fast, from ImageNet": dict(config="../dhbc/dhbc_fast.py"),
}
options = {"schedule.epochs": 60}
