variants = {
    "YOLO11n-seg": dict(config="../yolo/yolo11n_seg.py"),
    "+ D-HGNetV2": dict(config="../dhbc/ablation_2_dhgnet.py"),
    "+ BiFPN": dict(config="../dhbc/ablation_3_bifpn.py"),
    "+ CARAFE (DHBC)": dict(config="../dhbc/dhbc_n.py"),
}
