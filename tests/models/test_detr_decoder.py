"""Query selection, box refinement and denoising against literal versions."""

import itertools

import pytest
import torch
from torch.testing import assert_close
from torchvision.ops import box_convert

from crayfish_mm.models.decoders.deformable import DeformableDecoder
from crayfish_mm.models.decoders.denoising import ContrastiveDenoising
from crayfish_mm.models.decoders.selection import QuerySelection
from crayfish_mm.models.sets import SetTargets


def targets_of(counts, box=None):
    images = torch.repeat_interleave(torch.tensor(counts))
    boxes = 0.25 + 0.25 * torch.rand(len(images), 4) if box is None else torch.tensor(box).repeat(len(images), 1)
    return SetTargets(counts, images, boxes, torch.arange(len(images)) % 3)


def logit(x):
    return (x.clamp(min=1e-5) / (1 - x).clamp(min=1e-5)).log()


def woken(module):
    """The layers that start at zero would hide mistakes."""
    for parameter in module.parameters():
        if not parameter.any():
            parameter.data.normal_(0, 0.1)
    return module


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def decoder():
    denoising = dict(type="ContrastiveDenoising", pairs=4)
    return woken(DeformableDecoder(3, [4, 4, 4], queries=7, width=16, heads=2, hidden=8, denoising=denoising)).eval()


@pytest.fixture
def maps():
    return [torch.randn(2, 4, 8 >> level, 12 >> level, requires_grad=True) for level in range(3)]


@pytest.mark.parametrize("queries", [20, 1000])
def test_selection_equals_running_both_heads_on_every_cell(queries):
    shapes = [(2, 64), (1, 32), (1, 16)]  # The first level's outer columns lie within 1% of the border.
    selection, memory = woken(QuerySelection(16, 3, queries)), torch.randn(2, 176, 16, requires_grad=True)
    anchors = torch.tensor(
        [
            [(column + 0.5) / width, (row + 0.5) / height, 0.05 * 2**level, 0.05 * 2**level]
            for level, (height, width) in enumerate(shapes)
            for row, column in itertools.product(range(height), range(width))
        ]
    )
    valid = torch.tensor([[all(0.01 < value < 0.99 for value in anchor)] for anchor in anchors])
    assert (~valid).sum() == 4
    features = selection.project(memory.where(valid, 0))
    logits = selection.heads.classes(features)
    boxes = (selection.heads.box(features) + logit(anchors).where(valid, torch.inf)).sigmoid()
    best = logits.amax(-1).argsort(descending=True)[:, :queries, None]
    expected = tuple(each.take_along_dim(best, 1) for each in (features, logits, boxes))

    found = selection(memory, shapes)
    assert_close(found, expected)
    inputs = [memory, *selection.parameters()]
    gradients = (torch.autograd.grad(each[1].sum() + each[2].sum(), inputs) for each in (found, expected))
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_layers_refine_the_boxes_as_published(decoder, maps):
    memory = torch.cat([project(x).flatten(2).mT for project, x in zip(decoder.projections, maps, strict=True)], 1)
    shapes = [(8, 12), (4, 6), (2, 3)]
    x, *first = decoder.selection(memory, shapes)
    expected, boxes = [first], first[1]
    for layer, head in zip(decoder.layers, decoder.heads, strict=True):
        position = decoder.position(boxes)
        x = layer.self_attention(x, position)
        x = layer.norm(x + layer.cross_attention(x + position, boxes, memory, shapes))
        x = layer.feed_forward.norm(x + layer.feed_forward.mlp(x))
        boxes = (head.box(x) + logit(boxes)).sigmoid()
        expected.append([head.classes(x), boxes])
    assert_close(list(decoder(maps)), expected[-1])

    # Equal with the denoising queries present, so the labels do not leak into the ordinary ones.
    sets, denoised = decoder.training_sets(maps, targets_of([2, 1]))
    assert_close([list(pair) for pair in zip(sets.logits, sets.boxes, strict=True)], expected)
    assert denoised.logits.shape == (3, 2, 8, 3)


@pytest.mark.parametrize(("index", "reached"), [(0, {0}), (1, {1}), (2, {1, 2}), (3, {2, 3})])
def test_a_box_loss_reaches_its_own_head_and_the_previous_layers(decoder, maps, index, reached):
    sets, _ = decoder.training_sets(maps, targets_of([2, 1]))
    sets.boxes[index].sum().backward()
    heads = [decoder.selection.heads, *decoder.heads]
    assert {i for i, head in enumerate(heads) if head.box[-1].bias.grad.any()} == reached
    assert decoder.selection.project[0].weight.grad.any() == (index == 0)


@pytest.mark.parametrize(("counts", "groups"), [([3, 0, 2], 3), ([1], 10), ([12, 1], 1)])
def test_denoising_slots_and_mask(counts, groups):
    denoising, targets, most = (
        ContrastiveDenoising(3, 8, 10, label_noise=0, box_noise=0),
        targets_of(counts),
        max(counts),
    )
    noisy = denoising(targets)
    queries, boxes = torch.zeros(len(counts), 2 * most * groups, 8), torch.zeros(len(counts), 2 * most * groups, 4)
    places = [(image, place) for image, count in enumerate(counts) for place in range(count)]
    for group, (index, (image, place)) in itertools.product(range(groups), enumerate(places)):
        positive = 2 * most * group + place
        assert noisy.slots[group, index] == positive
        queries[image, [positive, positive + most]] = denoising.embedding.weight[targets.labels[index]]
        boxes[image, [positive, positive + most]] = targets.boxes[index]
    assert_close((noisy.queries, noisy.boxes), (queries, boxes))

    owners = [group for group in range(groups) for _ in range(2 * most)] + ["ordinary"] * 5
    assert noisy.visible(5).tolist() == [[seen in (seer, "ordinary") for seen in owners] for seer in owners]


def test_noise_is_small_for_positives_and_large_for_negatives():
    denoising, targets = ContrastiveDenoising(3, 8, pairs=2000), targets_of([1], [0.5, 0.5, 0.2, 0.1])
    noisy = denoising(targets)
    corners = box_convert(noisy.boxes[0], "cxcywh", "xyxy") - torch.tensor([0.4, 0.45, 0.6, 0.55])
    positives, negatives = (corners / torch.tensor([0.1, 0.05] * 2)).view(-1, 2, 4).unbind(1)
    negatives = negatives[(noisy.boxes[0, 1::2, 2:] > 0).all(1)]  # Where the sides crossed, the size is 0.
    assert_close(positives.quantile(torch.tensor([0, 0.25, 0.5, 1])), torch.tensor([-1, -0.5, 0, 1]), atol=0.04, rtol=0)
    assert_close(negatives.abs().quantile(torch.tensor([0.0, 1])), torch.tensor([1.0, 2]), atol=0.01, rtol=0)
    assert noisy.boxes.min() == 0
    relabelled = (noisy.queries[0] != denoising.embedding.weight[0]).any(1)
    assert relabelled.float().mean() == pytest.approx(0.25 * 2 / 3, abs=0.02)


def test_noisy_boxes_stay_in_the_image():
    boxes = ContrastiveDenoising(3, 8)(targets_of([1], [0.5, 0.5, 1.0, 1.0])).boxes
    assert (box_convert(boxes, "cxcywh", "xyxy") - 0.5).abs().max() == pytest.approx(0.5)
