# A comparison of the SCM-DETR paper, with our recipe.
_base_ = [
    "../_base_/models/yolov5u.py",
    "../_base_/datasets/gonads.py",
    "../_base_/schedules/small_data.py",
    "../_base_/runtime.py",
]

model = dict(box_head=dict(box_prior=2.0, assigner=dict(min_side=16)))
note = "The anchor-free u form, with YOLOv8's head and loss. The assigner widens boxes under 16 px."
