# A row of the paper's backbone table. SPPF and C2PSA follow the last map, as they do in the baseline's own backbone.
_base_ = "../yolo/yolo11n_seg.py"

model = dict(
    backbone=dict(_delete_=True, type="TimmBackbone", model_name="mobilenetv4_conv_small.e2400_r224_in1k"),
    neck=dict(
        _delete_=True,
        type="GraphNeck",
        layers=[dict(type="SPPF", out_channels=1024), dict(type="C2PSA", repeats=2)],
        then=dict(type="PAN", upsample=dict(type="Nearest")),
    ),
)
