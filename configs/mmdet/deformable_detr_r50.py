# Deformable DETR (Zhu et al., 2021) with ResNet-50, in its plain form: one stage, and no box refinement.
_base_ = "detr_r50.py"

note = (
    "MMDetection's network and losses, trained with our augmentation on images stretched to a square, from timm's "
    "ImageNet weights with nothing frozen, and at one rate for the backbone, the sampling offsets and the rest."
)

model = dict(
    type="mmdet.DeformableDETR",
    num_queries=300,
    neck_strides=[8, 16, 32],
    neck=dict(norm_cfg=dict(type="GN", num_groups=32), num_outs=4),
    positional_encoding=dict(offset=-0.5),
    encoder=dict(layer_cfg=dict(ffn_cfg=dict(feedforward_channels=1024))),
    decoder=dict(layer_cfg=dict(ffn_cfg=dict(feedforward_channels=1024)), post_norm_cfg=None),
    bbox_head=dict(
        type="DeformableDETRHead",
        sync_cls_avg_factor=True,
        loss_cls=dict(_delete_=True, type="FocalLoss", loss_weight=2.0),
    ),
    train_cfg=dict(
        assigner=dict(
            match_costs=[
                dict(type="FocalLossCost", weight=2.0),
                dict(type="BBoxL1Cost", weight=5.0, box_format="xywh"),
                dict(type="IoUCost", weight=2.0, iou_mode="giou"),
            ]
        )
    ),
)
optimizer = dict(lr=2e-4)
schedule = dict(epochs=100)
