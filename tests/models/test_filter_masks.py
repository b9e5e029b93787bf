"""`FilterMaskHead` and `FilterMask`, against each instance's network run as plain convolutions over the whole input."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask
from torch.nn import functional

from crayfish_mm import CrayfishError
from crayfish_mm.data.transforms.labels import TrainingTargets
from crayfish_mm.detection.masks import MASK_LEVEL, FilterMask
from crayfish_mm.detection.postprocess import postprocess
from crayfish_mm.detection.resize import ResizePlan
from crayfish_mm.models.heads.filters import FilterMaskHead
from crayfish_mm.models.targets import Assignment
from crayfish_mm.training.datamodule import Batch

K, HIDDEN = 3, 4
LOSS = dict(type="WindowMaskLoss", dice_weight=2.0)


def whole_logits(prototypes, filters, box):
    """`box` is in input pixels."""
    rows, columns, _ = prototypes.shape
    y, x = torch.meshgrid(torch.arange(rows) * 2 + 1.0, torch.arange(columns) * 2 + 1.0, indexing="ij")
    u, v = ((at - (a + b) / 2) / max((b - a) / 2, 4) for at, a, b in ((x, *box[::2]), (y, *box[1::2])))
    first, second, bias = filters.split([HIDDEN * (K + 3), HIDDEN, 1])
    first = first.view(HIDDEN, K + 3, 1, 1)
    planes = torch.cat([prototypes.permute(2, 0, 1), u[None], v[None]])
    hidden = functional.conv2d(planes, first[:, :-1], first[:, -1].flatten()).relu()
    return functional.conv2d(hidden, second.view(1, -1, 1, 1), bias)[0]


@given(st.integers(0, 10_000), st.integers(5, 300), st.integers(5, 300))
def test_a_predicted_mask_is_the_enlarged_network_output_and_its_box_is_tight(seed, width, height):
    torch.manual_seed(seed)
    plan = ResizePlan.fit(width, height, 64, "letterbox")
    rows, columns = plan.input_shape
    prototypes, filters = torch.randn(rows // 2, columns // 2, K), torch.randn(HIDDEN * (K + 4) + 1)
    box = (torch.rand(2, 2).sort(0).values * torch.tensor([width, height])).flatten().numpy().astype(float)
    mask = FilterMask(prototypes.numpy(), filters.numpy(), box.tolist(), plan)

    inner = box * np.tile(plan.scale, 2)
    x, y = ((torch.arange(side) + 0.5) * scale for side, scale in zip((width, height), plan.scale, strict=True))
    grid = torch.stack(torch.meshgrid(x / columns * 2 - 1, y / rows * 2 - 1, indexing="xy"), -1)[None].float()
    cells = whole_logits(prototypes, filters, inner.tolist()).sigmoid()[None, None]
    excess = functional.grid_sample(cells, grid, padding_mode="border", align_corners=False)[0, 0] - MASK_LEVEL

    def near(at, low, high, pixels, slack):
        reach = 0.1 * (high - low) + slack
        return (at > low - reach) & (at < min(high + reach, pixels))

    found, sides = torch.from_numpy(coco_mask.decode(mask.rle()) > 0), (plan.resized_width, plan.resized_height)
    # The search ends between 2 and 4 input pixels past the margin, and its last cells have no outer neighbours.
    sure = near(y, *inner[1::2], sides[1] - 1, 1)[:, None] & near(x, *inner[::2], sides[0] - 1, 1)
    possible = near(y, *inner[1::2], np.inf, 4)[:, None] & near(x, *inner[::2], np.inf, 4)
    assert (found == (excess > 0))[sure & (excess.abs() > 1e-4)].all()
    assert not (found & ~possible).any()
    if pieces := mask.pieces():
        corners = np.concatenate([piece[0] for piece in pieces])
        assert [*corners.min(0), *corners.max(0)] == pytest.approx(mask.box, abs=max(mask.cell))
    assert 0 <= mask.box[0] <= mask.box[2] <= width and 0 <= mask.box[1] <= mask.box[3] <= height


def squares():
    """Point 0 sees a vague square, point 1 a sure one that its box misses by 2 pixels, and point 2 nothing."""
    prototypes = np.zeros((32, 32, 1), np.float32)
    prototypes[2:12, 2:12] = prototypes[18:28, 16:26] = 1
    filters = np.float32([[1, 0, 0, 0, 20, -20], [1, 0, 0, 0, 40, -20], [1, 0, 0, 0, 0, -20]])
    boxes = np.float32([[4, 4, 24, 24], [34, 36, 54, 54], [40, 2, 60, 20]])
    return {"boxes": boxes, "scores": np.float32([[0.9], [0.6], [0.8]]), "filters": filters, "prototypes": prototypes}


def test_masks_give_their_instances_boxes_and_scores():
    plan = ResizePlan(64, 64, 64, 64)
    found = postprocess(squares(), plan, ["a"], 0.1, 10, 0.6, "filters")
    assert found.scores == pytest.approx([0.6, 0.9 * 0.5**2])
    # Between centres 2 pixels apart, a coverage that goes from 0 to 1 passes 0.45 at 0.9, and one to 0.5 at 1.8.
    assert found.boxes == pytest.approx(np.array([[31.9, 35.9, 52.1, 56.1], [4.8, 4.8, 23.2, 23.2]]), abs=1e-3)
    assert coco_mask.toBbox(found.rles[0]).tolist() == [32, 36, 20, 20]
    assert len(postprocess(squares(), plan, ["a"], 0.3, 10, 0.6, "filters")) == 1
    assert postprocess(squares(), plan, ["a"], 0.7, 10, 0.6, "filters").boxes.shape == (0, 4)
    everything = postprocess(squares(), plan, ["a"], 0, 10, 0.6, "filters")
    assert everything.boxes[2].tolist() == [40, 2, 60, 20] and everything.polygons[2] == []


def test_two_boxes_that_find_one_mask_count_once():
    twice = {name: array if name == "prototypes" else array[[1, 1]] for name, array in squares().items()}
    twice["boxes"][0] = 26, 30, 60, 62  # Its IoU with the other is a third.
    assert len(postprocess(twice, ResizePlan(64, 64, 64, 64), ["a"], 0.1, 10, None, "filters")) == 2
    assert len(postprocess(twice, ResizePlan(64, 64, 64, 64), ["a"], 0.1, 10, 0.6, "filters")) == 1


@given(st.integers(0, 10_000))
def test_the_loss_equals_a_loop_over_points(seed):
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    head = FilterMaskHead([8, 8], [4, 8], [8], None, LOSS, K, HIDDEN, slots=3, jitter=0)
    prototypes, filters = torch.randn(2, 32, 48, K), torch.randn(2, 10, HIDDEN * (K + 4) + 1)
    corners = rng.integers(0, (20, 12), (3, 2))
    windows = np.hstack([corners, rng.integers(1, (48, 32) - corners + 1)])
    crops = [rng.integers(0, 256, (tall, wide), np.uint8) for *_, wide, tall in windows]
    boxes = np.float32(np.hstack([corners, corners + windows[:, 2:]]) * 2)
    labels = [
        TrainingTargets(boxes[part], np.zeros(3, int)[part], windows[part], crops[part]) for part in np.s_[:1, 1:]
    ]
    points, positive = torch.tensor([[0, 4, 2], [11, 15, 19], [10, 12, 13]]), torch.rand(3, 3) < 0.7
    assigned = Assignment(points, positive, torch.rand(3, 3) * positive)
    found = head.loss(filters, prototypes, assigned, Batch(torch.zeros(2, 3, 64, 96), labels).samples())["loss_mask"]

    total = 0
    for index, slot in positive.nonzero().tolist():
        (left, top, wide, tall), image = windows[index].tolist(), min(index, 1)
        truth = torch.zeros(32, 48)
        truth[top : top + tall, left : left + wide] = torch.from_numpy(crops[index]) / 255
        x, y = round(wide / 10), round(tall / 10)
        window = np.s_[max(top - y, 0) : top + tall + y, max(left - x, 0) : left + wide + x]
        logits = whole_logits(prototypes[image], filters.flatten(0, 1)[points[index, slot]], boxes[index].tolist())
        predicted, truth = logits[window].sigmoid(), truth[window]
        dice = 1 - 2 * (predicted * truth).sum() / (predicted.square() + truth.square()).sum()
        total += functional.binary_cross_entropy_with_logits(logits[window], truth) + 2 * dice
    assert found.item() == pytest.approx(float(total / max(positive.sum(), 1)), rel=2e-3)


def test_each_quarter_of_a_cell_has_its_own_prototypes():
    head = FilterMaskHead([8, 8], [4, 8], [8], None, LOSS, K, HIDDEN)
    torch.nn.init.normal_(head.quarters.weight)
    fine = torch.randn(2, 8, 4, 6)
    by_prototype = head.quarters(fine).unflatten(1, (4, K)).transpose(1, 2).flatten(1, 2)
    prototypes = head([fine, torch.randn(2, 8, 2, 3)])[1]
    torch.testing.assert_close(prototypes.permute(0, 3, 1, 2), functional.pixel_shuffle(by_prototype, 2))


def test_a_neck_without_a_fine_map_is_named():
    with pytest.raises(CrayfishError, match="a map of stride 4 or 8"):
        FilterMaskHead([8, 8], [16, 32], [16, 32], None)
