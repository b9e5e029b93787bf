# A comparison of the DHBC paper, with the recipe of yolo11n_seg.py.
_base_ = [
    "../_base_/models/yolov8_seg.py",
    "../_base_/datasets/parts.py",
    "../_base_/schedules/small_data.py",
    "../_base_/runtime.py",
]

model = dict(
    box_head=dict(box_prior=2.0, assigner=dict(min_side=16)),
    mask_head=dict(loss_mask=dict(dice_weight=0.5)),
)
note = "A Dice term is added to the mask loss, and the assigner widens boxes under 16 px."
