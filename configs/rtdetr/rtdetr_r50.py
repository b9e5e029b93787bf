_base_ = ["../_base_/models/rtdetr_r50.py", "../_base_/schedules/scm_detr_paper.py", "../_base_/runtime.py"]
