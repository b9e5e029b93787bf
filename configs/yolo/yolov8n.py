# A comparison of the SCM-DETR paper, with our recipe.
_base_ = [
    "../_base_/models/yolov8_seg.py",
    "../_base_/datasets/gonads.py",
    "../_base_/schedules/small_data.py",
    "../_base_/runtime.py",
]

model = dict(box_head=dict(box_prior=2.0, assigner=dict(min_side=16)), mask_head=None)
note = "The assigner widens boxes under 16 px."
