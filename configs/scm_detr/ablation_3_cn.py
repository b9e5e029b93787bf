_base_ = "scm_detr_r18_paper.py"

model = dict(neck=dict(enhancer=dict(spatial=False)))
