"""RT-DETR and SCM-DETR as wholes."""

import math

import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import nn
from torch.testing import assert_close
from torchvision.ops import box_iou

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import load_config, shipped_configs
from crayfish_mm.models.backbones.resnet import ResNetD
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.models.losses.matcher import HungarianMatcher
from crayfish_mm.models.sets import SetTargets

TINY = {
    "backbone.type": "TimmBackbone",
    "backbone.model_name": "test_resnet",
    "neck.width": 32,
    "neck.hidden": 64,
    "decoder.width": 64,
    "decoder.hidden": 64,
    "decoder.denoising.pairs": 8,
}


def config(name, changes=None):
    changes = {f"model.{key}": value for key, value in (changes or {}).items()}
    return load_config(shipped_configs() / f"_base_/models/{name}.py", changes)["model"]


def tiny(changes=None):
    torch.manual_seed(0)
    return build_detector(config("scm_detr_r18", TINY | (changes or {})), 3)


def sample(*boxes):
    objects = InstanceData(bboxes=torch.tensor(boxes).float().view(-1, 4), labels=torch.arange(len(boxes)) % 3)
    return DetDataSample(gt_instances=objects)


def noise(height=64, width=96):
    return torch.randint(256, (2, height, width, 3), dtype=torch.uint8).permute(0, 3, 1, 2)


def count(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("name", "changes", "trained", "deployed"),
    [
        ("rtdetr_r18", {}, 20_085_596, 19_874_844),
        ("scm_detr_r18", {"neck.enhancer": None}, 20_408_540, 20_196_764),
        ("scm_detr_r18", {"neck.enhancer.spatial": False}, 20_408_545, 20_196_769),
        ("scm_detr_r18", {}, 21_077_249, 20_864_945),
        ("scm_detr_r18", {"neck.scale_fusion.scale_kernel": 1}, 20_946_177, 20_733_873),
        ("rtdetr_r50", {}, 42_786_385, 41_959_505),
        ("rtdetr_r101", {}, 76_503_505, 74_660_945),
    ],
)
def test_parameter_counts(name, changes, trained, deployed):
    with torch.device("meta"):
        model = build_detector(config(name, changes), 3)
        assert (count(model), count(model.deploy())) == (trained, deployed)


def test_deploying_leaves_the_outputs_unchanged():
    torch.manual_seed(0)
    model, images = build_detector(config("scm_detr_r18"), 3).eval().requires_grad_(False), noise()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.running_var.uniform_(0.2, 0.6), module.weight.uniform_(0.5, 1.5)
            module.running_mean.normal_(0, 0.1), module.bias.normal_(0, 0.1)
    maps, outputs = model.raw(images), model(images)
    model.deploy()
    assert count(model) == 20_864_945
    for after, before in zip(model.raw(images), maps, strict=True):
        assert_close(after, before, rtol=0, atol=1e-4 * float(before.abs().max()))
    # Queries with all but equal scores may change places.
    before, after = ({key: x.sort(1).values for key, x in each.items()} for each in (outputs, model(images)))
    assert_close(after, before, rtol=1e-3, atol=1e-4)


BATCHES = {
    "ordinary": [sample([4, 8, 60, 40], [50, 20, 90, 60]), sample()],
    "no objects": [sample(), sample()],
    "no area": [sample([20, 20, 20, 20], [10, 30, 50, 30]), sample([96, 64, 96, 64])],
    "crowded": [sample(*([i % 80, i % 50, i % 80 + 9, i % 50 + 9] for i in range(130))), sample([1, 1, 9, 9])],
}


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("batch", BATCHES)
def test_every_parameter_gets_a_finite_gradient(batch, bf16):
    model = tiny()
    with torch.autocast("cpu", torch.bfloat16, bf16):
        losses = model.loss(noise(), BATCHES[batch])
    sum(losses.values()).backward()
    assert list(losses) == ["loss_cls", "loss_l1", "loss_giou"]
    assert all(loss.dtype == torch.float32 and loss.isfinite() for loss in losses.values())
    assert [name for name, p in model.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []


def test_training_without_denoising():
    model = build_detector(config("rtdetr_r18", TINY) | {"decoder": dict(type="DeformableDecoder", layers=1)}, 3)
    sum(model.loss(noise(), BATCHES["ordinary"]).values()).backward()
    assert [name for name, parameter in model.named_parameters() if parameter.grad is None] == []


@pytest.mark.parametrize("bad", [math.inf, math.nan])
def test_a_diverged_network_gives_gradients_that_the_trainer_can_skip(bad):
    model = tiny()
    model.decoder.projections[0].bn.bias.data[0] = bad
    sum(model.loss(noise(), BATCHES["ordinary"]).values()).backward()
    assert not torch.nn.utils.get_total_norm([parameter.grad for parameter in model.parameters()]).isfinite()


@pytest.mark.parametrize("batch", ["ordinary", "no objects"])
def test_only_the_matching_costs_are_read_back_from_the_device(batch, monkeypatch):
    """Meta tensors have no values, so any other wait for the device raises, as does mixing them with the CPU's."""
    model, targets = tiny().to("meta"), SetTargets.of(BATCHES[batch], (64, 96))
    reads, costs = [], HungarianMatcher.costs
    monkeypatch.setattr(HungarianMatcher, "costs", lambda *args: reads.append(c := costs(*args)) or torch.rand(c.shape))
    maps = model.raw(noise().to("meta"))
    sum(model.set_loss(*model.decoder.training_sets(maps, targets), targets).values()).backward()
    assert len(reads) == 1
    assert model.decode(maps, (64, 96))["boxes"].is_meta


def test_the_global_seed_fixes_the_noise():
    model, images = tiny(), noise()
    losses = [(torch.manual_seed(seed), model.loss(images, BATCHES["ordinary"])["loss_l1"])[1] for seed in (1, 1, 2)]
    assert losses[0] == losses[1] != losses[2]


def test_an_untrained_model_gives_its_anchors_in_input_pixels():
    with torch.autocast("cpu", torch.bfloat16):
        outputs = tiny().eval()(noise(64, 96))
    assert {key: (x.shape, x.dtype) for key, x in outputs.items()} == {
        "boxes": ((2, 126, 4), torch.float32),
        "scores": ((2, 126, 3), torch.float32),
    }
    top_right = torch.tensor([80 - 9.6, 16 - 6.4, 80 + 9.6, 16 + 6.4])  # on the coarsest level, a fifth of each side
    assert (outputs["boxes"][0] - top_right).abs().amax(1).min() < 1e-3


@pytest.mark.parametrize(("option", "frozen"), [("freeze_stem", 28_768), ("freeze_norm", 9_856)])
def test_frozen_parts_keep_their_weights_and_statistics(option, frozen):
    backbone = ResNetD(18, **{option: True}).eval().train()
    backbone(torch.randn(2, 3, 64, 64))
    assert sum(parameter.numel() for parameter in backbone.parameters() if not parameter.requires_grad) == frozen
    assert not backbone.stem[0].bn.running_mean.any()
    assert backbone.stages[0][0].residual[0].bn.running_mean.any() == (option == "freeze_stem")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"backbone.depth": 34}, r"depth must be one of \[18, 50, 101\]"),
        ({"resize": "crop"}, "resize must be one of"),
        ({"neck.scale_fusion": None}, "an enhancer merges the map that a scale_fusion makes"),
        ({"neck.enhanced_stride": 32}, "must be 8 or 16"),
        ({"neck.enhancer.width": 128}, "'width' is derived"),
        ({"decoder.heads": 7}, "cannot be shared among 7 heads"),
        ({"decoder.queries": 0}, "must each be 1 or more"),
        ({"decoder.querys": 100}, "Did you mean 'queries'"),
        ({"decoder.denoising.pairs": 0}, "denoising=None turns denoising off"),
        ({"loss.loss_cls.type": "mmdet.VarifocalLoss"}, "must take the mask of matches"),
    ],
)
def test_a_wrong_setting_is_explained(changes, message):
    with torch.device("meta"), pytest.raises(CrayfishError, match=message):
        build_detector(config("scm_detr_r18", changes), 3)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["VarifocalLoss", "MatchabilityAwareLoss"])
def test_two_images_can_be_learnt_by_heart(loss):
    model = tiny({"decoder.queries": 20, "loss.loss_cls.type": loss})
    images, samples = noise() // 4, [sample([4, 8, 40, 40], [60, 20, 90, 60]), sample([30, 10, 80, 30])]
    for image, each in zip(images, samples, strict=True):
        for channel, (x1, y1, x2, y2) in enumerate(each.gt_instances.bboxes.long()):
            image[channel, y1:y2, x1:x2] = 255
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, 250)
    for _ in range(250):
        optimizer.zero_grad()
        sum(model.loss(images, samples).values()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step(), schedule.step()
    outputs = model.deploy()(images)
    for boxes, scores, each in zip(outputs["boxes"], outputs["scores"], samples, strict=True):
        labels, queries = (scores.T > 0.5).nonzero().T
        assert labels.tolist() == each.gt_instances.labels.tolist()
        assert box_iou(boxes[queries], each.gt_instances.bboxes).diag().min() > 0.9
