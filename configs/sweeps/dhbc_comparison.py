variants = {
    "YOLO11n-seg": dict(config="../yolo/yolo11n_seg.py"),
    "Mask R-CNN": dict(config="../mmdet/mask_rcnn_r50.py"),
    "RTMDet-Ins-tiny": dict(config="../mmdet/rtmdet_ins_tiny.py"),  # not in the paper
    "YOLOv5s-seg": dict(config="../yolo/yolov5s_seg.py"),
    "YOLOv7-seg": dict(config="../yolo/yolov7_seg.py"),
    "YOLOv7-tiny-seg": dict(config="../yolo/yolov7_tiny_seg.py"),
    "YOLOv8n-seg": dict(config="../yolo/yolov8n_seg.py"),
    "YOLOv12n-seg": dict(config="../yolo/yolov12n_seg.py"),
    "YOLOv11n-DHBC": dict(config="../dhbc/dhbc_n.py"),
}
options = {"schedule.epochs": 200}
