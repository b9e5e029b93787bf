# YOLOv5s (Jocher, 2020) with its own anchor-based head. The anchors are COCO's, in input pixels.
_base_ = "yolov5u.py"

_anchors = [
    [(10, 13), (16, 30), (33, 23)],
    [(30, 61), (62, 45), (59, 119)],
    [(116, 90), (156, 198), (373, 326)],
]
model = dict(
    scale="s",
    box_head=dict(_delete_=True, type="AnchorBoxHead", anchors=_anchors, box_weight=0.05, cls_weight=0.5),
    mask_head=dict(_delete_=True, type="AnchorMaskHead", loss_weight=0.05),
)
