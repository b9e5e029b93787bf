"""A user's own parts are held to the contracts, and `MODELS.build` builds as it does in MMDetection."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from mmengine import Config
from torch import nn

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import load_config, shipped_configs
from crayfish_mm.models.backbones.staged import StagedBackbone
from crayfish_mm.models.detectors.base import build_detector, build_network
from crayfish_mm.models.losses.deferred import DeferredLoss
from crayfish_mm.registry import MODELS
from tests.export.models import write_checkpoint
from tests.models.test_pairings import NARROW_FPN, discs, fcos, rtdetr, yolo


class Mine(StagedBackbone):
    def __init__(self, scale=1, declared=None, only_side=None):
        halve = [nn.Conv2d(8 * scale, 8 * scale, 3, 2, 1) for _ in range(3)]
        super().__init__([nn.Conv2d(3, 8 * scale, 4, 4), *halve], [8 * scale] * 4)
        self.only_side = only_side
        vars(self).update(declared or {})

    def forward(self, x):
        assert self.only_side in (None, x.shape[3])
        return super().forward(x)


class Relay(nn.Module):
    def __init__(self, in_channels, in_strides, strides=None):
        super().__init__()
        self.out_channels, self.strides = in_channels, strides or in_strides

    def forward(self, maps):
        return maps


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    for part in (Mine, Relay):
        monkeypatch.setitem(MODELS.module_dict, part.__name__, part)


def mine(**arguments):
    return dict(type="Mine", **arguments)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (yolo(mine(declared={"strides": [8, 16, 32, 64]})), "Mine cannot be the backbone under GraphNeck: .*stride 8"),
        (yolo(mine(declared={"out_channels": [8, 8, 8, 9]})), r"Mine .* must have the shape \(1, 9, 3, 5\)"),
        (yolo(neck=dict(type="Relay", strides=[8, 16, 32, 64])), "neck Relay does not fit the backbone GraphBackbone"),
        (yolo(neck=dict(type="Relay", strides=[32, 16, 8, 4])), "Relay .* its strides must rise"),
        (yolo("Nearest"), "Nearest cannot be the backbone of YOLODetector: it lacks out_channels, strides"),
        (yolo(box_head="DeformableDecoder"), "DeformableDecoder cannot be the box_head of YOLODetector: it lacks"),
        (yolo(mask_head="LeanBoxHead"), "LeanBoxHead cannot be the mask_head of YOLODetector: it lacks decoder_kind"),
        (yolo(box_head="mmdet.FCOSHead"), "mmdet.FCOSHead cannot be the box_head of YOLODetector"),
        (rtdetr(decoder="YOLOBoxHead"), "YOLOBoxHead cannot be the decoder of RTDETR: it lacks training_sets"),
        (yolo("mmdet.CSPNeXt", "BiFPN"), "neck BiFPN does not fit the backbone mmdet.CSPNeXt"),
        (
            yolo(neck=dict(type="mmdet.FPN", out_channels=8, num_outs=2), mask_head="ProtoMaskHead"),
            r"ProtoMaskHead does not fit the neck mmdet.FPN: .* stride 4 or 8, but the neck gives \[16, 32\]",
        ),
        (yolo(box_head=dict(type="LeanBoxHead", loss_box=dict(type="VarifocalLoss"))), "losses .* fail on a trial"),
        (
            fcos("YOLO11Backbone", NARROW_FPN),
            r"FCOSHead does not fit YOLO11Backbone with mmdet.FPN: .*\[4, 8, 16, 32\]",
        ),
        (dict(type="Nearest"), "model.type must name a detector"),
    ],
)
def test_a_broken_contract_is_refused_by_name(model, message):
    with pytest.raises(CrayfishError, match=message):
        build_detector(model, 2)


def test_own_parts_may_have_a_scale_or_an_input_size_of_their_own():
    detector = build_detector(rtdetr(mine(scale=2, only_side=64), dict(type="Relay")), 2)
    assert detector.backbone.out_channels == [16] * 4
    assert detector(torch.zeros(1, 3, 64, 64))["scores"].shape == (1, 20, 2)


def test_every_detector_takes_a_scale():
    for model in (rtdetr("YOLO11Backbone"), fcos("YOLO11Backbone", NARROW_FPN) | {"neck_strides": [8, 16, 32]}):
        widths = [build_network(model | scale, 2).backbone.out_channels[-1] for scale in ({}, {"scale": "s"})]
        assert widths == [256, 512]


@pytest.mark.parametrize(
    ("keys", "strides"),
    [
        ({}, [8, 16, 32]),
        (dict(num_outs=4), [4, 8, 16, 32]),
        (dict(start_level=1, num_outs=5, add_extra_convs="on_output"), [8, 16, 32, 64, 128]),
        (dict(in_channels=[512, 1024, 2048], num_outs=4), [8, 16, 32, 64]),
    ],
)
def test_the_keys_of_an_mmdetection_neck_choose_its_maps(keys, strides):
    assert build_detector(yolo(neck=dict(type="mmdet.FPN", out_channels=8, **keys)), 2).neck.strides == strides


def test_the_trial_run_leaves_no_trace():
    states = []
    for builder in (build_network, build_detector):
        torch.manual_seed(0)
        detector = builder(yolo(neck="LeanFPN", mask_head="FilterMaskHead"), 2)
        assert all(module.training for module in detector.modules())
        states.append((detector.state_dict(), torch.rand(1)))
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_a_deferred_loss_is_built_when_it_is_called_and_skips_its_stored_state():
    ready, lazy = build_detector(yolo(), 2), build_network(yolo(), 2)
    ready.box_head.loss_cls.register_buffer("counts", torch.ones(2))
    lazy.load_state_dict(ready.state_dict())
    assert [isinstance(each.box_head.loss_cls, DeferredLoss) for each in (ready, lazy)] == [False, True]
    batch, _ = discs([(30, 30), (70, 40)], 4)
    assert lazy.loss(batch.images, batch.samples()) == ready.loss(batch.images, batch.samples())


def test_prediction_and_info_do_not_import_mmdetections_models(tmp_path):
    """That import takes seconds. This new process also builds with nothing imported but the registry."""
    path = write_checkpoint(tmp_path / "a.ckpt", "configs/yolo/yolo11n_seg.py", live=False)
    script = f"""
import sys, numpy
from crayfish_mm.registry import MODELS
assert MODELS.build(dict(type="YOLO11Backbone", scale="s")).out_channels[-1] == 512
from crayfish_mm import Predictor
from crayfish_mm.cli import main
Predictor({str(path)!r})(numpy.zeros((64, 64, 3), "uint8"))
for source in ({str(path)!r}, "configs/dhbc/dhbc_n.py"):
    assert main(["info", source, "--img-size", "64"]) == 0
assert "mmdet.models" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_registry_builds_a_detector():
    cfg = Config.fromfile(shipped_configs() / "dhbc" / "dhbc_n.py")
    wanted = build_detector(load_config("configs/dhbc/dhbc_n.py")["model"], 3).state_dict()
    for detector in (
        MODELS.build(cfg.model, default_args=dict(num_classes=3)),
        MODELS.build(dict(cfg.model, num_classes=3)),
    ):
        detector.load_state_dict(wanted)
        assert detector(torch.zeros(1, 3, 64, 64))["scores"].shape == (1, 84, 3)
    with pytest.raises(CrayfishError, match=r"default_args=dict\(num_classes="):
        MODELS.build(cfg.model)


def test_the_registry_builds_mmdetections_configs_and_parts():
    import mmdet

    cfg = Config.fromfile(Path(mmdet.__file__).parent / ".mim/configs/retinanet/retinanet_r18_fpn_1x_coco.py")
    assert MODELS.build(cfg.model).heads.bbox_head.num_classes == 80
    assert MODELS.build(dict(type="mmdet.L1Loss", loss_weight=2))(torch.ones(1), torch.zeros(1)) == 2
