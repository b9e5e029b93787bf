_base_ = "../rtdetr/rtdetr_r18.py"

model = dict(neck=dict(scale_fusion=dict(type="MSDM"), enhancer=dict(type="CSFN", spatial=True)))
