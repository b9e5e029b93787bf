# The DHBC paper's baseline, with our recipe.
_base_ = [
    "../_base_/models/yolo11_seg.py",
    "../_base_/datasets/parts.py",
    "../_base_/schedules/small_data.py",
    "../_base_/runtime.py",
]

note = "A Dice term is added to the mask loss, and the assigner widens boxes under 16 px."

model = dict(
    box_head=dict(box_prior=2.0, assigner=dict(min_side=16)),
    mask_head=dict(loss_mask=dict(dice_weight=0.5)),
)
