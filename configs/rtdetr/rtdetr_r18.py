# The SCM-DETR paper's baseline, with our recipe and ImageNet weights.
_base_ = ["../_base_/models/rtdetr_r18.py", "../_base_/datasets/gonads.py", "../_base_/runtime.py"]

model = dict(backbone=dict(_delete_=True, type="TimmBackbone", model_name="resnet18.a1_in1k", pretrained=True))
optimizer = dict(type="Muon", lr=0.0005, weight_decay=0.05)
schedule = dict(epochs=50, warmup_share=0.05, decay_share=0.7, final_lr=0.02, clip_norm=0.1)
