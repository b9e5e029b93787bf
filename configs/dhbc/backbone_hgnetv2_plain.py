# HGNetV2 at the widths of D-HGNetV2: against ablation_2_dhgnet.py, it shows what the dynamic blocks add.
_base_ = "../yolo/yolo11n_seg.py"

model = dict(backbone=dict(type="HGNetV2"))
