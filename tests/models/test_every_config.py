"""One contract, over every shipped config."""

import copy

import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample

from crayfish_mm.config import load_config, shipped_configs
from crayfish_mm.data.transforms.labels import TrainingTargets
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.registry import TRANSFORMS, build
from crayfish_mm.training.datamodule import Batch
from crayfish_mm.training.optimizers import build_optimizer
from crayfish_mm.training.settings import Settings

CONFIGS = sorted(path for path in shipped_configs().glob("[!_]*/*.py") if path.parent.name != "sweeps")
NONE = TrainingTargets(np.zeros((0, 4), np.float32), np.zeros(0, np.int64), np.zeros((0, 4), np.int64), [])
CHANGES = {
    "mask_rcnn_r50": {"model.train_cfg.rcnn.sampler.num": 16, "model.test_cfg.rcnn.max_per_img": 7},  # for speed
    "dino_r50": {"model.num_queries": 130, "model.dn_cfg.group_cfg.num_dn_queries": 4},  # still more than its cells
    "rtmdet_ins_tiny": {"model.test_cfg.score_thr": 0.0},  # Untrained, it finds nothing above its own threshold.
}


def one_object(mask_stride):
    window = np.array([[4, 8, 48, 40]]) // mask_stride
    return TrainingTargets(
        np.float32([[8, 12, 48, 44]]), np.array([1]), window, [np.full(window[0, :1:-1], 200, np.uint8)]
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_trains_and_predicts(path, device):
    torch.manual_seed(0)
    settings = Settings.of(load_config(path, CHANGES.get(path.stem)))
    for spec in settings.data.augment:
        build(TRANSFORMS, spec, classes=["cray", "female", "male"])
    detector = build_detector(settings.model, 3).to(device)
    optimizer = build_optimizer(detector, settings.optimizer, settings.schedule.lr_factors)
    images = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8, device=device).permute(0, 3, 1, 2)
    for labels in ([NONE, NONE], [one_object(detector.mask_stride), NONE]):
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, device == "cuda"):
            losses = detector.loss(images, Batch(images, labels).samples())
        assert all(loss.dtype == torch.float32 and loss.isfinite() for loss in losses.values())
        sum(losses.values()).backward()
        # Processes wait for each other's gradients, so none may be missing, even with nothing to find.
        assert [name for name, p in detector.named_parameters() if p.requires_grad and p.grad is None] == []

    sample = DetDataSample(metainfo={"ori_shape": (120, 192), "img_shape": (60, 96)})
    lowest = {"conf": 0} if detector.decoder_kind == "filters" else {}  # Untrained, its masks are empty and score 0.
    found = detector.eval().predict(images[:1], [sample], **lowest, max_det=7)[0].pred_instances
    assert 0 < len(found) <= 7
    assert (found.bboxes >= 0).all()
    assert (found.bboxes <= torch.tensor([192, 120, 192, 120])).all()
    assert not detector.has_masks or found.masks[0]["size"] == [120, 192]

    if device == "cpu":
        with torch.no_grad():
            before, after = detector.raw(images), copy.deepcopy(detector).deploy().raw(images)
        torch.testing.assert_close(before, after, rtol=1e-3, atol=1e-3)
