# SCM-DETR, the last step of the ablation, from random weights with the paper's recipe.
_base_ = ["../_base_/models/scm_detr_r18.py", "../_base_/schedules/scm_detr_paper.py", "../_base_/runtime.py"]
