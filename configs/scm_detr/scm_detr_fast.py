# Our own small SCM-DETR: the same wiring on MobileNetV4, at three eighths of the width. docs/fast.md gives the reasons.
_base_ = "scm_detr_r18.py"

model = dict(
    backbone=dict(model_name="mobilenetv4_conv_small.e2400_r224_in1k"),
    neck=dict(width=96, hidden=384, heads=4),
    decoder=dict(width=96, hidden=384, heads=4),
)
sexing = dict(second_look=True)
optimizer = dict(lr=0.004)
schedule = dict(pretrained_factor=0.12)
