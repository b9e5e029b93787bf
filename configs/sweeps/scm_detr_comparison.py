variants = {
    "RT-DETR-R18": dict(config="../rtdetr/rtdetr_r18.py"),
    "RT-DETR-R50": dict(config="../rtdetr/rtdetr_r50.py"),
    "RT-DETR-R101": dict(config="../rtdetr/rtdetr_r101.py"),
    "YOLOv5s": dict(config="../yolo/yolov5s.py"),
    "YOLOv8s": dict(config="../yolo/yolov8s.py"),
    "YOLOv9s": dict(config="../yolo/yolov9s.py"),
    "YOLOv10s": dict(config="../yolo/yolov10s.py"),
    "YOLO11s": dict(config="../yolo/yolo11s.py"),
    "DETR": dict(config="../mmdet/detr_r50.py"),
    "Deformable DETR": dict(config="../mmdet/deformable_detr_r50.py"),
    "DINO": dict(config="../mmdet/dino_r50.py"),
    "SCM-DETR": dict(config="../scm_detr/scm_detr_r18_paper.py"),
}
options = {"schedule.epochs": 50}
