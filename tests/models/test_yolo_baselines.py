"""The comparison networks: their sizes, their layer tables, and the swap of a backbone."""

import copy

import pytest
import torch

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import load_config, override, shipped_configs
from crayfish_mm.models.backbones.graph import GraphBackbone
from crayfish_mm.models.complexity import complexity
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.models.necks.graph import GraphNeck
from crayfish_mm.models.scale import SCALES
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.training.settings import Settings

GHOSTNET = {"model.backbone.type": "TimmBackbone", "model.backbone.model_name": "ghostnet_100"}


def built(config, classes=3, changes=None):
    return build_detector(load_config(f"configs/{config}.py", changes)["model"], classes)


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("config", "params", "fused"),
    [
        ("yolov5n", 2_509_033, 2_503_513),
        ("yolov5s", 9_123_337, 9_112_681),
        ("yolov8n", 3_011_417, 3_006_217),
        ("yolov8s", 11_136_745, 11_126_729),
        ("yolov9s", 7_288_553, 7_168_233),
        ("yolov10s", 8_068_658, 7_219_145),
        ("yolo11n", 2_590_409, 2_582_721),
        ("yolo11s", 9_428_937, 9_413_945),
    ],
)
def test_sizes_with_boxes(config, params, fused):
    detector = built(f"yolo/{config}")
    assert count(detector) == params
    assert count(detector.deploy()) == fused
    assert detector.nms_iou == (None if config == "yolov10s" else 0.7)


@pytest.mark.parametrize(
    ("config", "params", "gflops"),
    [
        ("yolo/yolov5s_seg", 7_416_305, None),
        ("yolo/yolov7_seg", 37_880_401, None),
        ("yolo/yolov7_tiny_seg", 7_002_449, None),
        ("yolo/yolov8n_seg", 3_264_380, 11.345),
        ("yolo/yolov12n_seg", 2_821_580, 10.562),
        ("dhbc/backbone_mobilenetv4", 3_934_892, None),
        ("dhbc/backbone_ghostnet", 2_759_632, None),
        ("dhbc/backbone_repvit", 6_722_796, None),
        ("dhbc/backbone_hgnetv2", 4_685_480, None),
        ("dhbc/backbone_hgnetv2_plain", 2_405_756, None),
    ],
)
def test_sizes_with_masks(config, params, gflops):
    detector = built(config, 4)
    assert count(detector) == params
    assert gflops is None or complexity(detector, 640)["gflops"] == pytest.approx(gflops, abs=0.004)


@pytest.mark.parametrize("config", ["yolov5s_seg", "yolov7_seg", "yolov7_tiny_seg", "yolov8n_seg", "yolov12n_seg"])
def test_models_with_masks_share_the_recipe_of_the_baseline(config):
    own, baseline = (load_config(f"configs/yolo/{name}.py") for name in (config, "yolo11n_seg"))
    assert all(own[key] == baseline[key] for key in ("data", "optimizer", "schedule"))
    if own["model"]["box_head"]["type"] == "YOLOBoxHead":
        own["model"]["box_head"].pop("dense_classes", None)
        assert all(own["model"][key] == baseline["model"][key] for key in ("box_head", "mask_head"))


@pytest.mark.parametrize("config", ["yolo/yolo11n_seg", "dhbc/dhbc_n", "rtdetr/rtdetr_r18", "yolo/yolov5s_seg"])
def test_a_backbone_is_swapped_in_one_line(config, tmp_path):
    swap = "dict(backbone=dict(_delete_=True, type='TimmBackbone', model_name='ghostnet_100', pretrained=False))"
    (tmp_path / "swap.py").write_text(f"_base_ = {str(shipped_configs() / f'{config}.py')!r}\nmodel = {swap}\n")
    by_options = load_config(f"configs/{config}.py", GHOSTNET)
    assert load_config(tmp_path / "swap.py") == override(by_options, {"model.backbone.pretrained": False})
    detector = build_detector(by_options["model"], 3).eval()
    assert detector.backbone.out_channels == [24, 40, 80, 160]
    with torch.no_grad():
        assert detector(torch.zeros(1, 3, 128, 160))["scores"].shape[::2] == (1, 3)


def test_a_table_is_wired_as_written():
    layers = [
        dict(type="Conv", out_channels=32, inputs="P4", name="narrow"),
        dict(type="Nearest"),
        dict(type="Conv", out_channels=64, inputs=["P3", "above"]),
        dict(type="MaxPool"),
        dict(type="C2f", out_channels=96, repeats=4, inputs=["above", "narrow"]),
    ]
    neck = GraphNeck([3, 5, 7], [4, 8, 16], SCALES["n"], layers).eval()
    assert (neck.out_channels, neck.strides, len(neck.blocks[4].chain)) == ([16, 24], [8, 16], 2)
    maps = [torch.randn(2, channels, side, side) for channels, side in ((3, 8), (5, 4), (7, 2))]
    narrow = neck.blocks[0](maps[2])
    fine = neck.blocks[2](torch.cat([maps[1], narrow.repeat_interleave(2, 2).repeat_interleave(2, 3)], 1))
    coarse = neck.blocks[4](torch.cat([torch.max_pool2d(fine, 2), narrow], 1))
    torch.testing.assert_close(neck(maps), [fine, coarse])


def test_measuring_the_blocks_leaves_no_trace():
    backbone = GraphBackbone(SCALES["n"], [dict(type="Conv", out_channels=32, kernel=3, stride=2)] * 3)
    assert backbone.strides == [4, 8]
    assert all(module.training for module in backbone.modules())
    assert backbone.blocks[0].bn.running_var.eq(1).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"neck.layers.1.inputs": ["above", "P44"]}, r"layers.1: there is no map named 'P44' .* Did you mean 'P4'"),
        ({"neck.layers.1.inputs": ["above", "P3"]}, r"layers.1: .* one stride, not \[16, 8\]"),
        ({"neck.layers.1.inputs": ["P4"]}, "layers.0: nothing reads its map"),
        ({"neck.layers.1.name": "P4"}, "the name 'P4' is taken"),
        ({"neck.layers.1.repeat": 2}, "layers.1: C2f: unknown key 'repeat'. Did you mean 'repeats'"),
        ({"neck.layers": []}, "layers must be a list"),
        ({"backbone.layers.0.out_channels": 0}, "out_channels must be a whole number above 0"),
        ({"backbone.layers.0.in_channels": 3}, "'in_channels' is derived"),
        ({"backbone.layers.0.padding": 0}, "no whole stride"),
        ({"backbone.layers.0.act": "torch.nn.Tanh"}, "unknown activation"),
        ({"one_to_one": True}, "one_to_one needs .* no mask_head, not YOLOBoxHead and ProtoMaskHead"),
        ({"mask_head.type": "AnchorMaskHead"}, "AnchorMaskHead does not fit the box_head YOLOBoxHead"),
        ({"box_head.type": "AnchorBoxHead", "box_head.anchors": [[(8, 8)]] * 2}, "for each of 3 levels"),
    ],
)
def test_a_mistake_is_explained(changes, message):
    with pytest.raises(CrayfishError, match=message):
        built("yolo/yolov8n_seg", changes={f"model.{key}": value for key, value in changes.items()})


def test_fine_tuning_an_anchor_head_matches_classes_by_name(tmp_path):
    class Card:
        config = Settings.of(load_config("configs/yolo/yolov5s_seg.py", {"model.scale": "n"})).plain()
        classes = ("claw", "leg")

    old = build_detector(Card.config["model"], 2).eval()
    new = build_detector(Card.config["model"], 3).eval()
    Checkpoint(tmp_path, Card, copy.deepcopy(old.state_dict())).load_into(new, ["leg", "tail", "claw"])
    images = torch.randint(256, (1, 3, 64, 64))
    torch.testing.assert_close(new(images)["scores"][..., [2, 0]], old(images)["scores"], atol=0, rtol=1e-4)
