# The reading of D-HGNetV2 that matches the paper's GFLOPs as well as its parameter counts: see docs/dhbc.md.
_base_ = "dhbc_n.py"

model = dict(backbone=dict(preset="table"))
