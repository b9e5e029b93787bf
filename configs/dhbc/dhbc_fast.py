# Our own part segmenter, which starts from ImageNet weights. docs/fast.md gives the reasons.
_base_ = ["../_base_/schedules/small_data.py", "../_base_/runtime.py"]

model = dict(
    type="YOLODetector",
    backbone=dict(type="TimmBackbone", model_name="mobilenetv4_conv_small.e2400_r224_in1k", pretrained=True),
    neck=dict(type="LeanFPN", widths=[32, 48, 96, 96]),
    box_head=dict(
        type="LeanBoxHead",
        box_prior=2.0,
        assigner=dict(type="TaskAlignedAssigner", min_side=16),
        loss_cls=dict(type="mmdet.CrossEntropyLoss", use_sigmoid=True, loss_weight=2.0),
        loss_box=dict(type="CIoULoss", loss_weight=7.5),
        loss_dfl=dict(type="mmdet.DistributionFocalLoss", loss_weight=1.5),
    ),
    mask_head=dict(type="FilterMaskHead", loss_mask=dict(type="WindowMaskLoss", loss_weight=7.5, dice_weight=2.7)),
    nms_iou=0.6,
)
data = dict(
    img_size=640,
    crop_size="auto",  # trays whose parts would be too thin at that size stay larger, and are cropped
    upright="auto",  # things that the labels show to have an upright are seldom turned
    batch_size="auto",  # 4 on one device; on several, the batch and the rate grow as far as the data allows
    batch_per_device=4,
    augment=[
        dict(type="Mosaic", prob=0.5, off_last=0.2),
        dict(type="RandomAffine", scale=0.3, degrees=180, translate=0.1, squared=0.5),
        dict(type="RandomFlip", horizontal=0.5, vertical=0.5),
        dict(type="PasteAnimals", count=5, scale=0.3),
        dict(type="RandomHSV", hue=0.015, saturation=0.5, value=0.3),
        dict(type="GaussianBlur", prob=0.05),
        dict(type="GaussianNoise", prob=0.05),
    ],
)
optimizer = dict(lr=0.006)
schedule = dict(usual_epochs=60, pretrained_factor=0.12)
