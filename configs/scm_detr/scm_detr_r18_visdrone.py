# The paper's second experiment, for which it gives no recipe of its own.
_base_ = "scm_detr_r18_paper.py"

# A folder that holds VisDrone2019-DET-train and VisDrone2019-DET-val.
data = dict(root="data/VisDrone")
max_det = 500
