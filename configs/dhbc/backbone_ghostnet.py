_base_ = "backbone_mobilenetv4.py"

model = dict(backbone=dict(model_name="ghostnet_100.in1k"))
