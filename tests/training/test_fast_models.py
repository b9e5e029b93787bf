import copy
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from crayfish_mm import Predictor
from crayfish_mm.config import load_config
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.models.layers.cpu_training import adapt_to_cpu_training
from crayfish_mm.training.module import DetectorTraining
from crayfish_mm.training.settings import Settings
from tests.toys import as_options, quick

FAST = "configs/dhbc/dhbc_fast.py"


def test_dhbc_fast_learns_and_its_int8_export_agrees(toys, tmp_path, command):
    changes = {"data.img_size": 96, "schedule.val_interval": 20, "model.backbone.pretrained": False}
    metrics = command("train", FAST, *as_options(quick(toys, tmp_path, epochs=20) | changes))
    assert metrics["segm_mAP"] > 0.6 and metrics["bbox_mAP"] > 0.6
    report = command("export", tmp_path / "best.ckpt", "--int8", "--out", tmp_path / "model.xml")
    assert report["int8"]["scores"]["segm_mAP"]["change"] > -0.05
    picture = np.asarray(Image.open(toys / "001.jpg"))
    found, expected = (Predictor(tmp_path / name, 0, 2)(picture) for name in ("model.xml", "best.ckpt"))
    assert sorted(found.labels) == ["bar", "disc"]
    assert found.boxes[np.argsort(found.labels)] == pytest.approx(expected.boxes[np.argsort(expected.labels)], abs=3)


def test_scm_detr_fast_learns(toys, tmp_path, command):
    changes = {"data.img_size": 96, "schedule.val_interval": 20, "model.backbone.pretrained": False}
    changes |= {"data.augment": [dict(type="RandomFlip")], "model.decoder.queries": 20}
    metrics = command("train", "configs/scm_detr/scm_detr_fast.py", *as_options(quick(toys, tmp_path, 20) | changes))
    assert metrics["bbox_mAP_50"] > 0.9 and metrics["bbox_mAP"] > 0.5


@pytest.mark.parametrize(
    ("changes", "factor"),
    [({}, 0.12), ({"model.backbone.pretrained": False}, 1), ({"schedule.lr_factors": {"backbone": 0.5}}, 0.5)],
)
def test_only_pretrained_weights_learn_slowly(changes, factor):
    module = DetectorTraining.__new__(DetectorTraining)
    nn.Module.__init__(module)
    module.settings = Settings.of(load_config(FAST, changes))
    module.detector = build_detector(module.settings.model, 2)
    groups = module.configure_optimizers().param_groups
    factors = {id(parameter): group["factor"] for group in groups for parameter in group["params"]}
    for part, wanted in ((module.detector.backbone, factor), (module.detector.neck, 1)):
        assert {factors[id(parameter)] for parameter in part.parameters()} == {wanted}


def test_slow_depthwise_convolutions_train_in_float32_and_predict_as_before():
    plain = nn.Sequential(nn.Conv2d(8, 8, 3, 2, groups=8))
    changed = copy.deepcopy(plain)
    adapt_to_cpu_training(changed)
    x = torch.randn(2, 8, 9, 9).bfloat16()
    exact = plain(x.float()).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(changed(x), exact) and not torch.equal(plain(x), exact)
        assert torch.equal(changed.eval()(x), plain(x))


def test_narrow_strided_shortcuts_get_the_same_gradients_without_crashing(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    plain = nn.Sequential(nn.Conv2d(8, 16, 1, 2))
    adapt_to_cpu_training(changed := copy.deepcopy(plain))
    for step in range(300):  # The crash is an overrun of memory, which takes some steps to show.
        x = torch.randn(2 + step % 2, 8, 23 + 8 * (step % 3), 32)
        for network, given in ((plain, x), (changed, x.contiguous(memory_format=torch.channels_last))):
            network.zero_grad()
            network(given).square().mean().backward()
    torch.testing.assert_close(changed[0].weight.grad, plain[0].weight.grad)
