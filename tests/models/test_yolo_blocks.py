"""The comparison networks' blocks against literal versions."""

import copy
import itertools

import pytest
import torch
from torch import nn
from torch.nn import functional

from crayfish_mm.models.layers.conv import Conv
from crayfish_mm.models.layers.csp import C3, GELAN, SPPF, C2f, C2fCIB
from crayfish_mm.models.layers.psa import A2C2f, Attention
from tests.models.test_dhbc_equations import assert_same_with_gradients, randomised


@pytest.mark.parametrize(("areas", "height", "width"), [(4, 2, 6), (4, 6, 2), (1, 3, 3)])
def test_area_attention(areas, height, width):
    """In the first two cases the areas end part-way along a row."""
    layer = randomised(Attention(64, value=32, kernel=7, areas=areas))
    x = torch.randn(2, 64, height, width, dtype=torch.double, requires_grad=True)
    heads = layer.qkv(x).flatten(2).unflatten(1, (2, 3, 32))
    attended, run = torch.zeros(2, 2, 32, height * width, dtype=torch.double), height * width // areas
    for image, head, position in itertools.product(range(2), range(2), range(height * width)):
        query, key, value = heads[image, head]
        seen = [other for other in range(height * width) if other // run == position // run]
        attended[image, head, :, position] = value[:, seen] @ (query[:, position] @ key[:, seen] / 32**0.5).softmax(0)
    slow = layer.project(attended.view_as(x) + layer.position(heads[:, :, 2].reshape(x.shape)))
    assert_same_with_gradients(layer(x), slow, [x])


def test_area_blocks_start_small():
    torch.manual_seed(0)
    spreads = [p.std().item() for p in A2C2f(8, 128, areas=4).chain.parameters() if p.ndim == 4]
    assert spreads == pytest.approx([0.02] * 10, rel=0.1)


@pytest.mark.parametrize(
    ("unit", "residual"),
    [
        (lambda: C3(8, 64).main[1], True),
        (lambda: C3(8, 64, residual=False).main[1], False),
        (lambda: C2f(8, 64).chain[0], True),
        (lambda: C2f(8, 64, residual=False).chain[0], False),
        (lambda: C2fCIB(8, 64).chain[0], True),
        (lambda: GELAN(8, 128).chain[0][0].main[1], True),
        (lambda: GELAN(8, 64).chain[0], False),
        (lambda: A2C2f(8, 64, areas=4).chain[0], True),
    ],
)
def test_without_weights_a_unit_is_its_shortcut(unit, residual):
    layer, x = unit().eval(), torch.randn(1, 32, 4, 4)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    torch.testing.assert_close(layer(x), x * residual)


@pytest.mark.parametrize("block", [GELAN, C2fCIB])
def test_merged_kernels_give_the_same_map(block):
    layer, x = randomised(block(4, 8)), torch.randn(2, 4, 9, 9, dtype=torch.double)
    merged = copy.deepcopy(layer)
    for module in list(merged.modules()) * 2:
        getattr(module, "merge_branches", lambda: None)()
    assert len(list(merged.parameters())) < len(list(layer.parameters()))
    torch.testing.assert_close(merged(x), layer(x))


def test_the_pyramid_is_yolov7s_three_pools():
    layer, x = randomised(SPPF(4, 4, expansion=1.0)), torch.randn(1, 4, 15, 17, dtype=torch.double)
    pools = [functional.max_pool2d(layer.reduce(x), side, 1, side // 2) for side in (1, 5, 9, 13)]
    torch.testing.assert_close(layer(x), layer.merge(torch.cat(pools, 1)))


def test_leaky_relu_has_yolos_slope():
    assert Conv(1, 1, act="LeakyReLU").activate(torch.tensor(-1.0)) == pytest.approx(-0.1)
