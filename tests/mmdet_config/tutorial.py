"""Configs as MMDetection's tutorial on custom data writes them, and toy data in its layout."""

import json
import shutil

from tests.toys import write_toys

MASK_RCNN = "mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py"
RTMDET = "rtmdet/rtmdet_tiny_8xb32-300e_coco.py"
DINO = "dino/dino-4scale_r50_8xb2-12e_coco.py"

DATA = """
data_root = {root!r}
metainfo = {{"classes": ("disc", "bar"), "palette": [(220, 20, 60), (0, 0, 220)]}}
def _loader(name, **more):
    return dict(dataset=dict(data_root=data_root, metainfo=metainfo, ann_file=name + "/labels.json",
                             data_prefix=dict(img=name + "/photos/")), **more)
train_dataloader = _loader("north", batch_size=2)
val_dataloader = _loader("south")
test_dataloader = val_dataloader
val_evaluator = dict(ann_file=data_root + "south/labels.json")
test_evaluator = val_evaluator
"""

_RESNET18 = (
    "backbone=dict(depth=18, base_channels=8, stem_channels=8, init_cfg=None, frozen_stages=-1, norm_eval=False)"
)
_FPN = "neck=dict(in_channels=[8, 16, 32, 64], out_channels=32)"
_POOLING = "dict(out_channels=32)"
_BOX_HEAD = "dict(in_channels=32, fc_out_channels=32, num_classes=2)"
_RPN = """rpn_head=dict(in_channels=32, feat_channels=32, anchor_generator=dict(scales=[4])),
    test_cfg=dict(rpn=dict(max_per_img=20), rcnn=dict(max_per_img=10))"""
_ONE_STAGE = "bbox_head=dict(num_classes=2, in_channels=32, feat_channels=64, stacked_convs=1)"
SMALL = {
    MASK_RCNN: f"""model = dict({_RESNET18}, {_FPN}, {_RPN},
        train_cfg=dict(rpn_proposal=dict(max_per_img=10), rcnn=dict(sampler=dict(num=32))),
        roi_head=dict(bbox_roi_extractor={_POOLING}, mask_roi_extractor={_POOLING}, bbox_head={_BOX_HEAD},
                      mask_head=dict(in_channels=32, conv_out_channels=16, num_convs=1, num_classes=2)))""",
    "cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py": f"""model = dict({_RESNET18}, {_FPN}, {_RPN},
        train_cfg=dict(rpn_proposal=dict(max_per_img=30)),
        roi_head=dict(bbox_roi_extractor={_POOLING},
                      bbox_head=[dict(head, **{_BOX_HEAD}) for head in _base_.model.roi_head.bbox_head]))""",
    "retinanet/retinanet_r50_fpn_1x_coco.py": f"model = dict({_RESNET18}, {_FPN}, {_ONE_STAGE})",
    "fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py": f"model = dict({_RESNET18}, {_FPN}, {_ONE_STAGE})",
    RTMDET: "model = dict(backbone=dict(init_cfg=None, widen_factor=0.125), bbox_head=dict(num_classes=2))",
    "yolox/yolox_nano_8xb8-300e_coco.py": "model = dict(bbox_head=dict(num_classes=2))",
    DINO: f"""model = dict({_RESNET18}, neck=dict(in_channels=[16, 32, 64]), num_queries=20,
        test_cfg=dict(max_per_img=30),
        encoder=dict(num_layers=1), decoder=dict(num_layers=1), bbox_head=dict(num_classes=2),
        dn_cfg=dict(group_cfg=dict(num_dn_queries=4)))""",
}


def write_config(folder, base=MASK_RCNN, data=None, more=""):
    text = f'_base_ = "mmdet::{base}"\n{SMALL.get(base, "")}\n' + (DATA.format(root=f"{data}/") if data else "")
    (folder / "mine.py").write_text(text + more)
    return folder / "mine.py"


def write_coco(folder, **counts):
    """No name here says which split it is, and every split numbers its photographs from 000."""
    for seed, (name, count) in enumerate(counts.items()):
        toys = write_toys(folder / name / "photos", count, seed=seed)
        images, annotations = [], []
        for number, file in enumerate(sorted(toys.glob("*.json"))):
            labels = json.loads(file.read_text())
            size = {"width": labels["imageWidth"], "height": labels["imageHeight"]}
            images.append({"id": number, "file_name": labels["imagePath"], **size})
            for shape in labels["shapes"]:
                outline = [value for point in shape["points"] for value in point]
                category = {"bar": 1, "disc": 2}[shape["label"]]
                entry = {"image_id": number, "category_id": category, "segmentation": [outline]}
                annotations.append({"id": len(annotations), **entry})
            file.unlink()
        annotations.append({"id": len(annotations), "image_id": 0, "category_id": 3, "bbox": [1, 1, 9, 9]})
        categories = [{"id": number, "name": each} for number, each in enumerate(("bar", "disc", "tray"), 1)]
        document = {"images": images, "annotations": annotations, "categories": categories}
        (folder / name / "labels.json").write_text(json.dumps(document))
    shutil.copy(folder / name / "labels.json", folder / "an_old_copy.json")
    return folder
