# Step 1 is the baseline.
_base_ = "../yolo/yolo11n_seg.py"

model = dict(backbone=dict(type="DHGNetV2", preset="text"))
