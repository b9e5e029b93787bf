# Mask R-CNN (He et al., 2017) with ResNet-50 and FPN: the DHBC paper's two-stage baseline.
_base_ = ["../_base_/datasets/parts.py", "../_base_/runtime.py"]

note = (
    "MMDetection's network and losses, trained with AdamW and our augmentation at one input size, from timm's "
    "ImageNet weights with nothing frozen."
)

_proposals = dict(max_per_img=1000, nms=dict(type="nms", iou_threshold=0.7), min_bbox_size=0)
_pooling = dict(type="SingleRoIExtractor", out_channels=256, featmap_strides=[4, 8, 16, 32])

model = dict(
    type="mmdet.MaskRCNN",
    backbone=dict(type="TimmBackbone", model_name="resnet50.a1_in1k", pretrained=True),
    neck_strides=[4, 8, 16, 32],
    neck=dict(type="FPN", out_channels=256, num_outs=5),
    rpn_head=dict(
        type="RPNHead",
        in_channels=256,
        anchor_generator=dict(type="AnchorGenerator", scales=[8], ratios=[0.5, 1.0, 2.0], strides=[4, 8, 16, 32, 64]),
        loss_bbox=dict(type="L1Loss"),
    ),
    roi_head=dict(
        type="StandardRoIHead",
        bbox_roi_extractor=dict(**_pooling, roi_layer=dict(type="RoIAlign", output_size=7)),
        bbox_head=dict(type="Shared2FCBBoxHead", in_channels=256, loss_bbox=dict(type="L1Loss")),
        mask_roi_extractor=dict(**_pooling, roi_layer=dict(type="RoIAlign", output_size=14)),
        mask_head=dict(type="FCNMaskHead", in_channels=256),
    ),
    train_cfg=dict(
        rpn=dict(
            assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.7, neg_iou_thr=0.3, min_pos_iou=0.3),
            sampler=dict(type="RandomSampler", num=256, pos_fraction=0.5, add_gt_as_proposals=False),
            allowed_border=-1,
            pos_weight=-1,
        ),
        rpn_proposal=dict(**_proposals, nms_pre=2000),
        rcnn=dict(
            assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.5, min_pos_iou=0.5),
            sampler=dict(type="RandomSampler", num=512, pos_fraction=0.25, add_gt_as_proposals=True),
            mask_size=28,
            pos_weight=-1,
        ),
    ),
    test_cfg=dict(
        rpn=dict(**_proposals, nms_pre=1000),
        rcnn=dict(score_thr=0.05, nms=dict(type="nms", iou_threshold=0.5), max_per_img=100, mask_thr_binary=0.5),
    ),
)
optimizer = dict(type="AdamW", lr=2e-4, weight_decay=0.05)
schedule = dict(epochs=100, warmup_share=0.05, decay_share=0.7, final_lr=0.02, clip_norm=10)
