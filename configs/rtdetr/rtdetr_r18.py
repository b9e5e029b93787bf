# The SCM-DETR paper's baseline and the first step of its ablation, with the paper's recipe.
_base_ = ["../_base_/models/rtdetr_r18.py", "../_base_/schedules/scm_detr_paper.py", "../_base_/runtime.py"]
