# The published HGNetV2-B0. backbone_hgnetv2_plain.py is the narrower one that the paper most probably trained.
_base_ = "backbone_mobilenetv4.py"

model = dict(backbone=dict(model_name="hgnetv2_b0.ssld_stage2_ft_in1k"))
