model = dict(
    type="RTDETR",
    resize="stretch",
    backbone=dict(type="ResNetD", depth=18),
    neck=dict(type="HybridEncoder", width=256, hidden=1024, expansion=0.5),
    decoder=dict(
        type="DeformableDecoder",
        queries=300,
        layers=3,
        denoising=dict(type="ContrastiveDenoising", pairs=100, label_noise=0.25, box_noise=1.0),
    ),
    loss=dict(
        type="SetLoss",
        matcher=dict(type="HungarianMatcher", cls_weight=2.0, l1_weight=5.0, giou_weight=2.0),
        loss_cls=dict(type="VarifocalLoss"),
        l1_weight=5.0,
        giou_weight=2.0,
    ),
)
