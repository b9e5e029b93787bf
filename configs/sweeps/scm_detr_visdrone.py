variants = {
    "RT-DETR-R18": dict(config="../rtdetr/rtdetr_r18.py"),
    "RT-DETR-R101": dict(config="../rtdetr/rtdetr_r101.py"),
    "SCM-DETR": dict(config="../scm_detr/scm_detr_r18_paper.py"),
}
options = {"data.root": "data/VisDrone", "max_det": 500}
