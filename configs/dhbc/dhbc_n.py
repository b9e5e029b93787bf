# YOLOv11n-DHBC, the last step of the ablation, with our recipe. model.scale chooses among n, s, m, l and x.
_base_ = "ablation_3_bifpn.py"

model = dict(neck=dict(upsample=dict(type="CARAFE")))
