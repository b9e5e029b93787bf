# RTMDet-Ins-tiny (Lyu et al., 2022): a one-stage segmenter that neither paper compares with.
_base_ = ["../_base_/datasets/parts.py", "../_base_/schedules/small_data.py", "../_base_/runtime.py"]

note = (
    "MMDetection's network and losses, trained with our augmentation and schedule, with BN per device, and from random "
    "weights where the original starts from ImageNet's."
)

_layers = dict(norm_cfg=dict(type="BN"), act_cfg=dict(type="SiLU", inplace=True))

model = dict(
    type="mmdet.RTMDet",
    backbone=dict(type="CSPNeXt", deepen_factor=0.167, widen_factor=0.375, **_layers),
    neck_strides=[8, 16, 32],
    neck=dict(type="CSPNeXtPAFPN", out_channels=96, num_csp_blocks=1, **_layers),
    bbox_head=dict(
        type="RTMDetInsSepBNHead",
        in_channels=96,
        feat_channels=96,
        stacked_convs=2,
        anchor_generator=dict(type="MlvlPointGenerator", offset=0, strides=[8, 16, 32]),
        bbox_coder=dict(type="DistancePointBBoxCoder"),
        loss_cls=dict(type="QualityFocalLoss", use_sigmoid=True),
        loss_bbox=dict(type="GIoULoss", loss_weight=2.0),
        loss_mask=dict(type="DiceLoss", loss_weight=2.0, eps=5e-6),
        **_layers,
    ),
    train_cfg=dict(assigner=dict(type="DynamicSoftLabelAssigner", topk=13), allowed_border=-1, pos_weight=-1),
    test_cfg=dict(
        nms_pre=1000,
        min_bbox_size=0,
        score_thr=0.05,
        nms=dict(type="nms", iou_threshold=0.6),
        max_per_img=100,
        mask_thr_binary=0.5,
    ),
)
optimizer = dict(type="AdamW", lr=0.002, weight_decay=0.05)
