"""Matching and losses against a literal version that goes image by image and query by query."""

import itertools
import math

import pytest
import torch
from torch.testing import assert_close
from torchvision.ops import box_convert, box_iou, generalized_box_iou

from crayfish_mm.models.boxes import iou_and_giou
from crayfish_mm.models.losses.matcher import HungarianMatcher
from crayfish_mm.models.losses.set_loss import SetLoss
from crayfish_mm.models.sets import DenoisedSets, Sets, SetTargets


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def random_boxes(*shape):
    return torch.rand(*shape, 4) * torch.tensor([0.6, 0.6, 0.4, 0.4]) + 0.1


def random_targets(counts):
    images = torch.repeat_interleave(torch.tensor(counts))
    return SetTargets(counts, images, random_boxes(len(images)), torch.randint(3, images.shape))


def overlap(measure, first, second):
    return measure(*(box_convert(box.view(-1, 4), "cxcywh", "xyxy") for box in (first, second))).squeeze()


def best_assignment(logits, boxes, objects, targets):
    """Each matched query's object, by trying every assignment."""

    def cost(query, index):
        p, box, wanted = float(logits[query, targets.labels[index]].sigmoid()), boxes[query], targets.boxes[index]
        focal = 0.25 * (1 - p) ** 2 * -math.log(p + 1e-8) - 0.75 * p**2 * -math.log(1 - p + 1e-8)
        return float(2 * focal + 5 * (box - wanted).abs().sum() - 2 * overlap(generalized_box_iou, box, wanted))

    queries, size = range(len(boxes)), min(len(boxes), len(objects))
    costs = {pair: cost(*pair) for pair in itertools.product(queries, objects)}
    choices = itertools.product(itertools.combinations(queries, size), itertools.permutations(objects, size))
    return dict(
        min((list(zip(*choice, strict=True)) for choice in choices), key=lambda pairs: sum(map(costs.get, pairs)))
    )


def cross_entropy(p, q):
    return -q * p.log() - (1 - q) * (1 - p).log()


def varifocal(p, q):
    return 0.75 * p.detach() ** 2 * cross_entropy(p, 0) if q is None else q * cross_entropy(p, q)


def matchability(p, q):
    return p.detach() ** 1.5 * cross_entropy(p, 0) if q is None else cross_entropy(p, q**1.5)


def image_losses(logits, boxes, matches, targets, class_loss):
    quality, l1, giou = {}, boxes.sum() * 0, boxes.sum() * 0
    for query, index in matches.items():
        quality[query, int(targets.labels[index])] = overlap(box_iou, boxes[query], targets.boxes[index]).detach()
        l1 = l1 + (boxes[query] - targets.boxes[index]).abs().sum()
        giou = giou + 1 - overlap(generalized_box_iou, boxes[query], targets.boxes[index])
    cells = itertools.product(*map(range, logits.shape))
    return torch.stack([sum(class_loss(logits[cell].sigmoid(), quality.get(cell)) for cell in cells), 5 * l1, 2 * giou])


@pytest.mark.parametrize(
    "counts", [[2, 0, 3], [0, 0], [5]], ids=["ordinary", "no objects", "more objects than queries"]
)
@pytest.mark.parametrize(
    ("name", "class_loss"), [("VarifocalLoss", varifocal), ("MatchabilityAwareLoss", matchability)]
)
def test_losses_and_gradients_equal_the_literal_ones(counts, name, class_loss):
    targets, batch, most, groups = random_targets(counts), len(counts), max(counts), 2
    slots = torch.tensor([[2 * most * g + i for count in counts for i in range(count)] for g in range(groups)]).long()
    shapes = (3, batch, 4), (2, batch, 2 * most * groups)
    inputs = [x.requires_grad_() for shape in shapes for x in (torch.randn(*shape, 3), random_boxes(*shape))]
    sets, denoised = Sets(*inputs[:2]), DenoisedSets(*inputs[2:], slots)

    expected = sum(x.sum() for x in inputs) * torch.zeros(3)
    for image in range(batch):
        objects = (targets.images == image).nonzero().flatten().tolist()
        for logits, boxes in zip(sets.logits[:, image], sets.boxes[:, image], strict=True):
            matches = best_assignment(logits.detach(), boxes.detach(), objects, targets)
            expected = expected + image_losses(logits, boxes, matches, targets, class_loss) / max(sum(counts), 1)
        for logits, boxes in zip(denoised.logits[:, image], denoised.boxes[:, image], strict=True) if most else ():
            known = {int(slots[group, index]): index for group in range(groups) for index in objects}
            expected = expected + image_losses(logits, boxes, known, targets, class_loss) / (sum(counts) * groups)

    losses = SetLoss(dict(type="HungarianMatcher"), dict(type=name))(sets, denoised, targets)
    found = torch.stack([losses["loss_cls"], losses["loss_l1"], losses["loss_giou"]])
    assert_close(found, expected)
    assert_close(torch.autograd.grad(found.sum(), inputs), torch.autograd.grad(expected.sum(), inputs))


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_query_with_a_bad_cost_is_never_the_cheap_match(bad):
    targets = random_targets([2])
    sets = Sets(torch.full((1, 1, 4, 3), -9.0), random_boxes(1, 1, 4) + 3)  # Every sound cost is far above 0.
    sets.boxes[0, 0, 0, 2], sets.logits[0, 0, 2] = bad, math.nan
    queries, objects = HungarianMatcher()(sets, targets).tolist()
    assert (sorted(queries), objects) == ([1, 3], [0, 1])


def test_matching_ends_when_every_cost_is_bad():
    sets = Sets(torch.full((1, 1, 4, 3), math.nan), torch.full((1, 1, 4, 4), math.nan))
    assert HungarianMatcher()(sets, random_targets([3])).shape == (2, 3)


def test_overlaps_equal_torchvisions_even_for_boxes_of_a_pixel():
    for scale in (1, 0.01):
        first, second = random_boxes(30) * scale, random_boxes(20) * scale
        expected = overlap(box_iou, first, second), overlap(generalized_box_iou, first, second)
        assert_close(iou_and_giou(first[:, None], second), expected)


def test_boxes_without_area_have_no_overlap_and_finite_gradients():
    boxes = torch.tensor([[0.5, 0.5, 0, 0], [0.5, 0.5, 0.2, 0], [0.5, 0.2, 0, 0.1]], requires_grad=True)
    iou, giou = iou_and_giou(boxes[:, None], boxes.detach())
    giou.sum().backward()
    assert not iou.any()
    assert giou.abs().max() <= 1
    assert boxes.grad.isfinite().all()
