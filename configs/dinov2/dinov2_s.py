# dhbc_fast's neck and heads on a frozen DINOv2. It learns much from few labels, but is about ten times as slow.
_base_ = "../dhbc/dhbc_fast.py"

model = dict(backbone=dict(_delete_=True, type="DINOv2Backbone", pretrained=True))
data = dict(img_size=448)
optimizer = dict(lr=0.004)
