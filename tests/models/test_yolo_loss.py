"""The batched assigner and losses against a version that takes one object and one point at a time."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from torchvision.ops import complete_box_iou

from crayfish_mm.config import load_config
from crayfish_mm.data.transforms.labels import TrainingTargets
from crayfish_mm.models.boxes import complete_iou
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.models.heads.assigner import TaskAlignedAssigner
from crayfish_mm.models.heads.points import point_grid
from crayfish_mm.models.targets import Targets
from crayfish_mm.training.datamodule import Batch

HEIGHT, WIDTH = 64, 96
POINTS = [
    ((column + 0.5) * stride, (row + 0.5) * stride, stride)
    for stride in (8, 16, 32)
    for row in range(HEIGHT // stride)
    for column in range(WIDTH // stride)
]


def random_labels(rng, count):
    corner, size = rng.uniform(0, (50, 25), (count, 2)), rng.uniform(12, 38, (count, 2))
    boxes = np.concatenate([corner, corner + size], 1).astype(np.float32)
    windows = np.concatenate([corner // 4, size // 4 + 1], 1).astype(np.int64)
    crops = [rng.integers(0, 256, (height, width), np.uint8) for *_, width, height in windows]
    return TrainingTargets(boxes, rng.integers(0, 3, count), windows, crops)


def literal_losses(raw, batch, dice_weight):
    logits, sides, coefficients, prototypes = raw
    wanted = torch.zeros_like(logits)
    box = dfl = mask = positives = 0
    for image, labels in enumerate(batch):
        predicted = []
        for (x, y, stride), distribution in zip(POINTS, sides[image].softmax(-1), strict=True):
            left, top, right, bottom = distribution @ torch.arange(16.0) * stride
            predicted.append(torch.stack([x - left, y - top, x + right, y + bottom]))
        ciou = complete_box_iou(torch.from_numpy(labels.boxes), torch.stack(predicted))
        overlap = ciou.detach().clamp(min=0)
        alignment = logits[image].detach().sigmoid().T[labels.class_ids].sqrt() * overlap**6
        owners = {}
        for g, (x1, y1, x2, y2) in enumerate(labels.boxes):
            inside = [p for p, (x, y, _) in enumerate(POINTS) if x1 < x < x2 and y1 < y < y2]
            for p in sorted(inside, key=lambda p: -alignment[g, p])[:10]:
                if p not in owners or overlap[g, p] >= overlap[owners[p], p]:
                    owners[p] = g
        for p, g in owners.items():
            own = [q for q, owner in owners.items() if owner == g]
            t = alignment[g, p] * overlap[g, own].max() / (alignment[g, own].max() + 1e-9)
            wanted[image, p, labels.class_ids[g]] = t
            box = box + t * (1 - ciou[g, p])
            (x, y, stride), (x1, y1, x2, y2) = POINTS[p], labels.boxes[g].tolist()
            for side, distance in zip(sides[image, p].log_softmax(-1), (x - x1, y - y1, x2 - x, y2 - y), strict=True):
                d = min(distance / stride, 14.99)
                dfl = dfl - t * ((int(d) + 1 - d) * side[int(d)] + (d - int(d)) * side[int(d) + 1]) / 4
            left, top, width, height = labels.mask_windows[g]
            found = (prototypes[image] @ coefficients[image, p])[top : top + height, left : left + width].sigmoid()
            true = torch.from_numpy(labels.mask_crops[g]) / 255
            dice = 1 - 2 * (found * true).sum() / (found.square().sum() + true.square().sum())
            mask, positives = mask + functional.binary_cross_entropy(found, true) + dice_weight * dice, positives + 1
    total = wanted.sum().clamp(min=1)
    return {
        "loss_cls": 0.5 * functional.binary_cross_entropy_with_logits(logits, wanted, reduction="sum") / total,
        "loss_box": 7.5 * box / total,
        "loss_dfl": 1.5 * dfl / total,
        "loss_mask": 7.5 * mask / positives,
    }


@pytest.mark.parametrize(("seed", "dice_weight"), [(0, 0.0), (1, 0.0), (2, 0.7)])
def test_losses_and_gradients(seed, dice_weight):
    changes = {"model.mask_head.loss_mask.dice_weight": dice_weight}
    detector = build_detector(load_config("configs/dhbc/dhbc_n_paper.py", changes)["model"], 3)
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    labels = [random_labels(rng, count) for count in (5, 0, 2)]
    raw = [
        torch.randn(3, len(POINTS), 3),
        torch.randn(3, len(POINTS), 4, 16) * 0.3 - 0.5 * torch.arange(16),
        torch.randn(3, len(POINTS), 32) * 0.3,
        torch.randn(3, HEIGHT // 4, WIDTH // 4, 32),
    ]
    raw = [tensor.requires_grad_() for tensor in raw]
    fast = detector.raw_loss(raw, (HEIGHT, WIDTH), Batch(torch.zeros(3, 3, HEIGHT, WIDTH), labels).samples())
    slow = literal_losses(raw, labels, dice_weight)
    torch.testing.assert_close(fast, slow, rtol=1e-4, atol=1e-5)
    gradients = [torch.autograd.grad(sum(losses.values()), raw) for losses in (fast, slow)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


def test_complete_iou_matches_torchvision():
    corners = torch.rand(40, 2, generator=torch.manual_seed(0)) * 50
    boxes = torch.cat([corners, corners + 1 + torch.rand(40, 2) * 40], 1)
    torch.testing.assert_close(complete_iou(boxes[:20, None], boxes[20:]), complete_box_iou(boxes[:20], boxes[20:]))


def assign(boxes, **settings):
    centres, _ = point_grid(HEIGHT, WIDTH, (8, 16, 32), torch.device("cpu"))
    predicted = torch.cat([centres - 6, centres + 6], 1)[None]
    zeros = torch.zeros(len(boxes), dtype=torch.long)
    targets = Targets(zeros, torch.tensor(boxes), zeros)
    return TaskAlignedAssigner(**settings)(torch.zeros(1, len(centres), 1), predicted, centres, targets)


def test_an_object_between_points_is_learnt_only_with_min_side():
    thin = [[17.0, 4.0, 19.5, 30.0]]
    assert not assign(thin).positive.any()
    assert assign(thin, min_side=16).quality.max() > 0


def test_an_object_labelled_twice_does_not_share_points():
    assigned = assign([[10.0, 10.0, 40.0, 40.0]] * 2)
    taken = assigned.points[assigned.positive]
    assert len(taken) == len(taken.unique()) == 10


def test_box_prior_sets_the_starting_distance():
    head = build_detector(load_config("configs/dhbc/dhbc_n.py", {"model.box_head.box_prior": 2.0})["model"], 1).box_head
    distances = head.sides[0][-1].bias.view(4, 16).softmax(-1) @ torch.arange(16.0)
    assert distances.tolist() == pytest.approx([2.0] * 4, abs=0.03)
