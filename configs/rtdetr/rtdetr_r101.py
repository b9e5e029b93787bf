_base_ = ["../_base_/models/rtdetr_r101.py", "../_base_/schedules/scm_detr_paper.py", "../_base_/runtime.py"]
