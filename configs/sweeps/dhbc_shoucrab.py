variants = {
    "YOLO11n-seg": dict(config="../yolo/yolo11n_seg.py"),
    "YOLOv11n-DHBC": dict(config="../dhbc/dhbc_n.py"),
}
options = {"data.root": "data/SHOUCRAB", "data.batch_size": 16}
