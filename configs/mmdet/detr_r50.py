# DETR (Carion et al., 2020) with ResNet-50.
_base_ = ["../_base_/datasets/gonads.py", "../_base_/runtime.py"]

note = (
    "MMDetection's network and losses, trained with our augmentation on images stretched to a square, from timm's "
    "ImageNet weights with nothing frozen or slowed. A few hundred images give it far fewer steps than COCO does."
)

_attention = dict(embed_dims=256, num_heads=8, dropout=0.1, batch_first=True)
_feed_forward = dict(embed_dims=256, feedforward_channels=2048, ffn_drop=0.1)

model = dict(
    type="mmdet.DETR",
    resize="stretch",
    num_queries=100,
    backbone=dict(type="TimmBackbone", model_name="resnet50.a1_in1k", pretrained=True),
    neck_strides=[32],
    neck=dict(type="ChannelMapper", kernel_size=1, out_channels=256, act_cfg=None, num_outs=1),
    positional_encoding=dict(num_feats=128, normalize=True),
    encoder=dict(num_layers=6, layer_cfg=dict(self_attn_cfg=_attention, ffn_cfg=_feed_forward)),
    decoder=dict(
        num_layers=6, layer_cfg=dict(self_attn_cfg=_attention, cross_attn_cfg=_attention, ffn_cfg=_feed_forward)
    ),
    bbox_head=dict(
        type="DETRHead",
        loss_cls=dict(type="CrossEntropyLoss", class_weight=1.0, bg_cls_weight=0.1),
        loss_bbox=dict(type="L1Loss", loss_weight=5.0),
        loss_iou=dict(type="GIoULoss", loss_weight=2.0),
    ),
    train_cfg=dict(
        assigner=dict(
            type="HungarianAssigner",
            match_costs=[
                dict(type="ClassificationCost", weight=1.0),
                dict(type="BBoxL1Cost", weight=5.0, box_format="xywh"),
                dict(type="IoUCost", weight=2.0, iou_mode="giou"),
            ],
        )
    ),
    test_cfg=dict(max_per_img=100),
)
optimizer = dict(type="AdamW", lr=1e-4, weight_decay=1e-4)
schedule = dict(epochs=300, warmup_share=0.03, decay_share=0.3, final_lr=0.1, clip_norm=0.1)
