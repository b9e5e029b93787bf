variants = {
    "RT-DETR-R18": dict(config="../rtdetr/rtdetr_r18.py"),
    "+ MSDM": dict(config="../scm_detr/ablation_2_msdm.py"),
    "+ CN": dict(config="../scm_detr/ablation_3_cn.py"),
    "+ SN (SCM-DETR)": dict(config="../scm_detr/scm_detr_r18_paper.py"),
}
