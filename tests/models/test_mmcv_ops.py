"""Our stand-ins for mmcv's compiled operators, called as mmcv calls them, against literal versions."""

import itertools
import math

import pytest
import torch
from torch.testing import assert_close

from crayfish_mm import models  # noqa: F401  It puts the stand-ins on mmcv's path.
from crayfish_mm.common.errors import CrayfishError


@pytest.fixture
def ops():
    from mmcv import ops

    torch.manual_seed(0)
    return ops


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def sample(plane, x, y):
    """(channels, rows, columns) at a point, where whole coordinates are pixel centres and outside is zero."""
    rows, columns = (torch.arange(size, device=plane.device) for size in plane.shape[1:])
    return (plane * (1 - (rows - y).abs()).relu()[:, None] * (1 - (columns - x).abs()).relu()).sum((1, 2))


def assert_same_with_gradients(found, wanted, inputs):
    upstream = torch.randn_like(wanted)
    assert_close(found, wanted, atol=1e-4, rtol=1e-4)
    assert_close(*(torch.autograd.grad(y, inputs, upstream) for y in (found, wanted)), atol=1e-4, rtol=1e-4)


# The first two overlap by 2/6 or, when the last row and column count, by 6/12.
@pytest.mark.parametrize(("iou", "offset", "kept"), [(0.4, 0, [1, 2, 0]), (0.4, 1, [1, 2]), (0.3, 0, [1, 2])])
def test_nms(ops, device, iou, offset, kept):
    boxes = torch.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2], [9, 9, 12, 12]], device=device)
    assert ops.nms(boxes, torch.tensor([0.5, 0.9, 0.7], device=device), iou, offset)[1].tolist() == kept


def test_roi_align(ops, device):
    maps = torch.randn(2, 3, 9, 11, device=device, requires_grad=True)
    rois = torch.tensor([[1, 3.0, 2.5, 17.2, 13.0], [0, 6.0, 4.0, 9.0, 9.0]], device=device)
    wanted = torch.zeros(2, 3, 2, 3, device=device)
    for index, (image, *box) in enumerate(rois.tolist()):
        x1, y1, x2, y2 = (edge / 2 - 0.5 for edge in box)
        across, down = math.ceil((x2 - x1) / 3), math.ceil((y2 - y1) / 2)
        for row, column in itertools.product(range(2 * down), range(3 * across)):
            x, y = x1 + (x2 - x1) * (column + 0.5) / (3 * across), y1 + (y2 - y1) * (row + 0.5) / (2 * down)
            wanted[index, :, row // down, column // across] += sample(maps[int(image)], x, y) / (across * down)
    assert_same_with_gradients(ops.RoIAlign((2, 3), 0.5)(maps, rois), wanted, [maps])
    assert torch.autograd.grad(ops.RoIAlign(2)(maps, rois[:0]).sum(), maps)[0].abs().sum() == 0


def test_deformable_attention(ops, device):
    shapes, starts = torch.tensor([[3, 4], [2, 2]], device=device), torch.tensor([0, 12], device=device)
    value = torch.randn(1, 16, 2, 4, device=device, requires_grad=True)
    locations = torch.rand(1, 3, 2, 2, 2, 2, device=device, requires_grad=True)
    weights = torch.rand(1, 3, 2, 2, 2, device=device, requires_grad=True)
    wanted = torch.zeros(1, 3, 2, 4, device=device)
    for query, head, level, point in itertools.product(range(3), range(2), range(2), range(2)):
        rows, columns = shapes[level].tolist()
        plane = value[0, starts[level] :, head][: rows * columns].T.reshape(4, rows, columns)
        x, y = locations[0, query, head, level, point]
        taken = sample(plane, x * columns - 0.5, y * rows - 0.5)
        wanted[0, query, head] += weights[0, query, head, level, point] * taken
    attend = ops.multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply
    found = attend(value, shapes, starts, locations, weights, 64)
    assert_same_with_gradients(found, wanted.flatten(2), [value, locations, weights])


@pytest.mark.parametrize("weight", [None, [1.0, 2.0, 3.0]])
def test_focal_loss(ops, device, weight):
    logits = torch.randn(4, 3, device=device, requires_grad=True)
    labels = torch.tensor([0, 2, 1, 1 if weight else 3], device=device)
    p, weight = logits.sigmoid(), weight and torch.tensor(weight, device=device)
    positive = torch.eye(4, device=device)[labels, :3]
    wanted = -0.3 * positive * (1 - p) ** 1.5 * p.log() - 0.7 * (1 - positive) * p**1.5 * (1 - p).log()
    wanted = wanted if weight is None else wanted * weight[labels, None]
    assert_same_with_gradients(ops.sigmoid_focal_loss(logits, labels, 1.5, 0.3, weight, "none"), wanted, [logits])


def test_any_other_operator_is_named(ops):
    with pytest.raises(CrayfishError, match="softnms"):
        ops.soft_nms(torch.zeros(1, 4), torch.ones(1))
    with pytest.raises(CrayfishError, match="pool_mode='max'"):
        ops.RoIAlign(2, pool_mode="max")(torch.ones(1, 1, 4, 4), torch.zeros(1, 5))
