# A comparison of the DHBC paper, with the recipe of yolo11n_seg.py.
_base_ = [
    "../_base_/models/yolov7_tiny_seg.py",
    "../_base_/datasets/parts.py",
    "../_base_/schedules/small_data.py",
    "../_base_/runtime.py",
]

note = "Trained with YOLOv5's head, assignment and loss; we know of no official YOLOv7-tiny with masks."
