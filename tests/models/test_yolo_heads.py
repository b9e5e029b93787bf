"""The anchor-based head and YOLOv10's two heads, against versions that take one object and one point at a time."""

import itertools
import math

import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample
from pycocotools import mask as coco_mask
from torch.nn.functional import binary_cross_entropy_with_logits as bce
from torchvision.ops import box_iou, complete_box_iou

from crayfish_mm.config import load_config
from crayfish_mm.data.transforms.labels import TrainingTargets
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.models.targets import Targets
from crayfish_mm.training.datamodule import Batch
from crayfish_mm.training.optimizers import build_optimizer, lr_multiplier
from crayfish_mm.training.settings import Settings
from tests.models.test_yolo_loss import HEIGHT, POINTS, WIDTH, random_labels

ANCHORS = {
    8: [(10, 13), (16, 30), (33, 23)],
    16: [(30, 61), (62, 45), (59, 119)],
    32: [(116, 90), (156, 198), (373, 326)],
}
PRIORS = [
    (stride, row, column, anchor)
    for stride, anchors in ANCHORS.items()
    for row, column, anchor in itertools.product(range(HEIGHT // stride), range(WIDTH // stride), anchors)
]
NANO = {"model.scale": "n"}


def built(config, changes=NANO, classes=3):
    torch.manual_seed(0)
    return build_detector(load_config(f"configs/yolo/{config}.py", changes)["model"], classes)


def samples_of(labels):
    return Batch(torch.zeros(len(labels), 3, HEIGHT, WIDTH), labels).samples()


@pytest.fixture(scope="module")
def yolov5():
    return built("yolov5s_seg")


def literal_box(offsets, stride, row, column, anchor):
    centre = (2 * offsets[:2].sigmoid() - 0.5 + torch.tensor([column, row])) * stride
    size = (2 * offsets[2:].sigmoid()) ** 2 * torch.tensor(anchor)
    return torch.cat([centre - size / 2, centre + size / 2])


def literal_priors(box, stride):
    x, y, size = (box[0] + box[2]) / 2 / stride, (box[1] + box[3]) / 2 / stride, box[2:] - box[:2]
    row, column = int(y), int(x)
    cells = [(row, column), (row, column + (1 if x % 1 > 0.5 else -1)), (row + (1 if y % 1 > 0.5 else -1), column)]
    fitting = [anchor for anchor in ANCHORS[stride] if (size / anchor < 4).all() and (size / anchor > 1 / 4).all()]
    return [prior for cell in cells for anchor in fitting if (prior := (stride, *cell, anchor)) in PRIORS]


def literal_anchor_losses(raw, batch):
    logits, offsets, coefficients, prototypes = raw
    losses = dict.fromkeys(("loss_cls", "loss_box", "loss_obj", "loss_mask"), 0)
    wanted = torch.zeros(logits.shape[:2])
    for stride, weight in zip(ANCHORS, (4, 1, 0.4), strict=True):
        boxes, classes = [], []
        for image, labels in enumerate(batch):
            masks = []
            for g, box in enumerate(labels.boxes):
                for prior in literal_priors(box, stride):
                    p = PRIORS.index(prior)
                    ciou = complete_box_iou(literal_box(offsets[image, p], *prior)[None], torch.tensor(box)[None])[0, 0]
                    boxes.append(1 - ciou)
                    wanted[image, p] = max(wanted[image, p], ciou.item())
                    classes.append(bce(logits[image, p, 1:], torch.eye(3)[labels.class_ids[g]]))
                    left, top, width, height = labels.mask_windows[g]
                    if width:
                        found = prototypes[image, top : top + height, left : left + width] @ coefficients[image, p]
                        masks.append(bce(found, torch.from_numpy(labels.mask_crops[g]) / 255))
            losses["loss_mask"] += 0.05 * sum(masks) / max(len(masks), 1) / len(batch)
        level = [p for p, prior in enumerate(PRIORS) if prior[0] == stride]
        losses["loss_obj"] += weight * bce(logits[:, level, 0], wanted[:, level])
        losses["loss_box"] += 0.05 * sum(boxes) / max(len(boxes), 1)
        losses["loss_cls"] += 0.5 * 3 / 80 * sum(classes) / max(len(classes), 1)
    return losses


@pytest.mark.parametrize("seed", range(3))
def test_anchor_losses_and_gradients(yolov5, seed):
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    labels = [random_labels(rng, count) for count in (5, 0, 2)]
    labels[0].mask_windows[1], labels[0].mask_crops[1] = 0, np.zeros((0, 0), np.uint8)  # a box without an outline
    labels[0].boxes[2] = labels[0].boxes[3] + 0.3  # two objects that share points
    labels[2].boxes[0] = 55, 26, 95, 63  # on every level, and beside the last row and column
    raw = [torch.randn(3, len(PRIORS), channels) for channels in (4, 4, 32)]
    raw = [tensor.requires_grad_() for tensor in (*raw, torch.randn(3, HEIGHT // 4, WIDTH // 4, 32) * 0.3)]
    fast, slow = yolov5.raw_loss(raw, (HEIGHT, WIDTH), samples_of(labels)), literal_anchor_losses(raw, labels)
    torch.testing.assert_close(fast, slow, rtol=1e-4, atol=1e-6)
    gradients = [torch.autograd.grad(sum(losses.values()), raw) for losses in (fast, slow)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize(
    ("box", "cells"),
    [
        ([16, 27, 20, 33], {(3, 2), (3, 1), (4, 2)}),  # the centre is left of and below its cell's
        ([18, 25, 22, 31], {(3, 2)}),  # exactly at its cell's
        ([0, 0, 4, 6], {(0, 0)}),
        ([92, 58, 96, 64], {(7, 11)}),
        ([16, 10, 18, 60], set()),  # too thin for any anchor
    ],
)
def test_worked_assignments(yolov5, box, cells):
    zero = torch.zeros(1, dtype=torch.long)
    points, positive = yolov5.box_head.assign((HEIGHT, WIDTH), Targets(zero, torch.tensor([box]).float(), zero))
    assert sorted(PRIORS[p] for p in points[positive]) == sorted((8, *cell, (10, 13)) for cell in cells)


def test_anchor_decoding(yolov5):
    logits, offsets = torch.randn(2, 1, len(PRIORS), 4)
    found = yolov5.decode([logits, offsets, None, None], (HEIGHT, WIDTH))
    boxes = [literal_box(offset, *prior) for offset, prior in zip(offsets[0], PRIORS, strict=True)]
    torch.testing.assert_close(found["boxes"][0], torch.stack(boxes), atol=1e-3, rtol=1e-5)
    torch.testing.assert_close(found["scores"][0, 7], logits[0, 7, 0].sigmoid() * logits[0, 7, 1:].sigmoid())


def test_a_cell_feeds_its_own_points_from_their_starting_biases(yolov5):
    widths = yolov5.neck.out_channels
    maps = [torch.zeros(1, c, HEIGHT // stride, WIDTH // stride) for c, stride in zip(widths, ANCHORS, strict=True)]
    before = *yolov5.box_head(maps), yolov5.mask_head(maps)[0]
    starts = [[math.log(8 / (640 / stride) ** 2), *[math.log(0.6 / 2)] * 3] for stride, *_ in PRIORS]
    torch.testing.assert_close(before[0][0], torch.tensor(starts), atol=64**-0.5, rtol=0)
    maps[1][0, :, 2, 5] = 1
    for old, new in zip(before, (*yolov5.box_head(maps), yolov5.mask_head(maps)[0]), strict=True):
        assert [PRIORS[p] for p in (old != new)[0].any(-1).nonzero()] == [(16, 2, 5, a) for a in ANCHORS[16]]


def test_the_one_to_one_head_learns_each_objects_best_point():
    detector = built("yolov10s", NANO | {"model.box_head.assigner.min_side": 0})
    boxes = torch.tensor([[5.0, 6, 40, 38], [50, 20, 90, 61]])
    labels = TrainingTargets(
        boxes.numpy(), np.array([2, 0]), np.zeros((2, 4), np.int64), [np.zeros((0, 0), np.uint8)] * 2
    )
    logits, sides = torch.randn(1, len(POINTS), 3), torch.randn(1, len(POINTS), 4, 16) * 0.3 - 0.5 * torch.arange(16)
    overlap = complete_box_iou(boxes, detector.decode([logits, sides], (HEIGHT, WIDTH))["boxes"][0]).clamp(min=0)
    wanted, box_loss = torch.zeros_like(logits), 0
    for (x1, y1, x2, y2), label, u in zip(boxes, labels.class_ids, overlap, strict=True):
        m = logits[0, :, label].sigmoid().sqrt() * u**6
        best = max((p for p, (x, y, _) in enumerate(POINTS) if x1 < x < x2 and y1 < y < y2), key=lambda p: m[p])
        wanted[0, best, label] = u[best]
        box_loss += u[best] * (1 - u[best])
    losses = detector.raw_loss([logits, sides] * 2, (HEIGHT, WIDTH), samples_of([labels]))
    total = wanted.sum().clamp(min=1)
    torch.testing.assert_close(losses["loss_cls"], 0.5 * bce(logits, wanted, reduction="sum") / total)
    torch.testing.assert_close(losses["loss_box"], 7.5 * box_loss / total)

    usual = built("yolo11n", {"model.box_head.assigner.min_side": 0})
    for name, loss in usual.raw_loss([logits, sides], (HEIGHT, WIDTH), samples_of([labels])).items():
        assert losses[f"{name}_many"] == loss != losses[name]


def test_only_the_one_to_many_head_trains_the_body():
    detector = built("yolov10s")
    images = torch.randint(256, (2, 3, HEIGHT, WIDTH))
    raw = detector.raw(images)
    torch.testing.assert_close(raw[:2], raw[2:])  # They start equal.

    def reached(tensors):
        detector.zero_grad()
        sum(tensor.sum() for tensor in tensors).backward()
        return {name.split(".")[0] for name, parameter in detector.named_parameters() if parameter.grad is not None}

    assert reached(raw[:2]) == {"box_head"}
    assert reached(raw[2:]) == {"backbone", "neck", "many_head"}
    assert reached(detector.eval().raw(images)) == {"backbone", "neck", "box_head"}  # as a heat map needs


@pytest.mark.parametrize("config", ["yolov5s_seg", "yolov10s", "yolov12n_seg"])
def test_the_network_never_reads_a_value_on_the_host(config):
    """A CUDA graph could not hold that. Meta tensors have no values, and do not mix with the host's tensors."""
    raw = built(config).to("meta").raw(torch.empty(2, 3, HEIGHT, WIDTH, dtype=torch.uint8, device="meta"))
    assert [tensor.is_meta for tensor in raw] == [True] * 4


@pytest.mark.parametrize("config", ["yolov5s_seg", "yolov10s"])
def test_losses_are_float32_under_autocast(config):
    with torch.autocast("cpu", torch.bfloat16):
        images, labels, _ = drawn_scenes()
        losses = built(config).loss(images, samples_of(labels))
    assert all(loss.dtype == torch.float32 and 0 < loss < math.inf for loss in losses.values())


def drawn_scenes():
    """Four images, each with a red disc and a blue bar: the images, their labels, and their masks."""
    rng = np.random.default_rng(0)
    images, labels, masks = rng.integers(90, 160, (4, HEIGHT, WIDTH, 3), np.uint8), [], []
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    for index, image in enumerate(images):
        (disc_x, bar_x), (disc_y, bar_y) = (25, 69)[:: 1 if index % 2 else -1], rng.integers(22, 42, 2)
        disc, bar = np.hypot(x - disc_x, y - disc_y) < 18, (abs(x - bar_x) < 20) & (abs(y - bar_y) < 10)
        image[disc], image[bar] = (220, 30, 30), (30, 60, 220)
        masks.append([coco_mask.encode(np.asfortranarray(shape, np.uint8)) for shape in (disc, bar)])
        boxes = coco_mask.toBbox(masks[-1]).astype(np.float32)
        windows = np.concatenate([boxes[:, :2] // 4, boxes[:, 2:] // 4 + 1], 1).astype(np.int64)
        boxes[:, 2:] += boxes[:, :2]
        cells = (np.stack([disc, bar]).reshape(2, HEIGHT // 4, 4, WIDTH // 4, 4).mean((2, 4)) * 255).astype(np.uint8)
        crops = [cell[top : top + h, left : left + w] for cell, (left, top, w, h) in zip(cells, windows, strict=True)]
        labels.append(TrainingTargets(boxes, np.arange(2), windows, crops))
    return torch.from_numpy(images).permute(0, 3, 1, 2), labels, masks


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        pytest.param("yolov5s_seg", id="anchors"),
        pytest.param("yolov8n_seg", id="dense-classes"),
        pytest.param("yolov10s", id="one-to-one"),
    ],
)
def test_overfits_a_few_images(config):
    """Exactly the two objects must be found, so without NMS the one-to-one head must have learnt not to repeat."""
    settings, steps = Settings.of(load_config(f"configs/yolo/{config}.py")), 150
    detector, (images, labels, masks) = built(config, classes=2), drawn_scenes()
    optimizer = build_optimizer(detector, settings.optimizer, {})
    for step in range(steps):
        for group in optimizer.param_groups:
            group["lr"] = optimizer.defaults["lr"] * lr_multiplier(step, steps, settings.schedule)
        optimizer.zero_grad()
        sum(detector.loss(images, samples_of(labels)).values()).backward()
        optimizer.step()
    # The running statistics lag behind so short a run. Repeats keep Bessel's correction from shifting the 2x3 map.
    torch.optim.swa_utils.update_bn([images.repeat(16, 1, 1, 1)], detector)

    samples = [DetDataSample(metainfo=dict.fromkeys(("ori_shape", "img_shape"), (HEIGHT, WIDTH))) for _ in labels]
    for sample, true, rles in zip(detector.deploy().predict(images, samples, conf=0.3), labels, masks, strict=True):
        found = sample.pred_instances
        assert sorted(found.labels.tolist()) == [0, 1]
        assert box_iou(found.bboxes, torch.from_numpy(true.boxes)[found.labels]).diag().min() > 0.8
        if detector.has_masks:
            assert coco_mask.iou(found.masks, [rles[label] for label in found.labels], [0, 0]).diagonal().min() > 0.8
