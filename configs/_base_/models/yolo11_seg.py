model = dict(
    type="YOLODetector",
    scale="n",
    backbone=dict(type="YOLO11Backbone"),
    neck=dict(type="PAN", upsample=dict(type="Nearest")),
    box_head=dict(
        type="YOLOBoxHead",
        assigner=dict(type="TaskAlignedAssigner", topk=10, alpha=0.5, beta=6.0),
        loss_cls=dict(type="mmdet.CrossEntropyLoss", use_sigmoid=True, loss_weight=0.5),
        loss_box=dict(type="CIoULoss", loss_weight=7.5),
        loss_dfl=dict(type="mmdet.DistributionFocalLoss", loss_weight=1.5),
    ),
    mask_head=dict(type="ProtoMaskHead", loss_mask=dict(type="WindowMaskLoss", loss_weight=7.5)),
    nms_iou=0.7,
)
