# RT-DETR-R18 with the backbone, weights and recipe of scm_detr_r18.py, to compare the two fairly.
_base_ = "../scm_detr/scm_detr_r18.py"

model = dict(neck=dict(scale_fusion=None, enhancer=None))
