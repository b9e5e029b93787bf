_base_ = "ablation_2_dhgnet.py"

model = dict(neck=dict(type="BiFPN"))
