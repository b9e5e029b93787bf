# SCM-DETR with ImageNet weights and our recipe for small data and short runs.
_base_ = ["../_base_/models/scm_detr_r18.py", "../_base_/datasets/gonads.py", "../_base_/runtime.py"]

model = dict(
    backbone=dict(_delete_=True, type="TimmBackbone", model_name="resnet18.a1_in1k", pretrained=True),
    decoder=dict(queries=100, denoising=dict(pairs=30)),
    loss=dict(loss_cls=dict(type="MatchabilityAwareLoss")),
)
optimizer = dict(type="Muon", lr=0.0015, weight_decay=0.05)
schedule = dict(epochs=50, warmup_share=0.05, decay_share=0.7, final_lr=0.02, clip_norm=0.1)
