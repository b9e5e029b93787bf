_base_ = "backbone_mobilenetv4.py"

model = dict(backbone=dict(model_name="repvit_m0_9.dist_450e_in1k"))
