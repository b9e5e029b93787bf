variants = {
    "YOLO11n-seg": dict(config="../yolo/yolo11n_seg.py"),
    "MobileNetV4": dict(config="../dhbc/backbone_mobilenetv4.py"),
    "GhostNet": dict(config="../dhbc/backbone_ghostnet.py"),
    "RepViT": dict(config="../dhbc/backbone_repvit.py"),
    "HGNetV2-B0": dict(config="../dhbc/backbone_hgnetv2.py"),
    "HGNetV2": dict(config="../dhbc/backbone_hgnetv2_plain.py"),
    "D-HGNetV2": dict(config="../dhbc/ablation_2_dhgnet.py"),
}
