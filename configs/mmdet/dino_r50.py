# DINO (Zhang et al., 2023) with ResNet-50 and four scales.
_base_ = "deformable_detr_r50.py"

note = (
    "MMDetection's network and losses, trained with our augmentation on images stretched to a square, from timm's "
    "ImageNet weights with nothing frozen or slowed."
)

_attention = dict(dropout=0.0)
_feed_forward = dict(feedforward_channels=2048, ffn_drop=0.0)

model = dict(
    type="mmdet.DINO",
    num_queries=900,
    as_two_stage=True,
    with_box_refine=True,
    positional_encoding=dict(offset=0.0, temperature=20),
    encoder=dict(layer_cfg=dict(self_attn_cfg=_attention, ffn_cfg=_feed_forward)),
    decoder=dict(layer_cfg=dict(self_attn_cfg=_attention, cross_attn_cfg=_attention, ffn_cfg=_feed_forward)),
    bbox_head=dict(type="DINOHead", loss_cls=dict(loss_weight=1.0)),
    dn_cfg=dict(label_noise_scale=0.5, box_noise_scale=1.0, group_cfg=dict(dynamic=True, num_dn_queries=100)),
    test_cfg=dict(max_per_img=300),
)
optimizer = dict(lr=1e-4)
schedule = dict(epochs=50)
