# Step 1 is rtdetr/rtdetr_r18.py.
_base_ = "scm_detr_r18_paper.py"

model = dict(neck=dict(enhancer=None))
