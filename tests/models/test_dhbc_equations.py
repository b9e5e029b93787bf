"""The DHBC paper's modules against slow, literal versions of its equations."""

import itertools

import pytest
import torch
from torch.nn import functional

from crayfish_mm.models.layers.dynamic_conv import DynamicConv
from crayfish_mm.models.layers.psa import Attention
from crayfish_mm.models.layers.upsample import CARAFE
from crayfish_mm.models.necks.bifpn import Fusion


def randomised(module):
    torch.manual_seed(0)
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5) if name.endswith("running_var") else tensor.normal_(0, 0.4)
    return module.double().eval()


def assert_same_with_gradients(fast, slow, inputs):
    torch.testing.assert_close(fast, slow)
    direction = torch.randn_like(slow)
    for got, wanted in zip(*(torch.autograd.grad(y, inputs, direction) for y in (fast, slow)), strict=True):
        torch.testing.assert_close(got, wanted)


@pytest.mark.parametrize(("batch", "kernel", "groups"), [(3, 3, 2), (1, 3, 2), (2, 1, 1)])
def test_dynamic_convolution(batch, kernel, groups):
    layer = randomised(DynamicConv(16, 12, kernel, groups, router=4))
    x = torch.randn(batch, 16, 5, 7, dtype=torch.double).to(memory_format=torch.channels_last).requires_grad_()
    first, _, second = layer.router
    outputs = []
    for image in x:
        pi = (second.weight @ (first.weight @ image.mean((1, 2)) + first.bias).relu() + second.bias).softmax(0)
        weight = sum(share * expert for share, expert in zip(pi, layer.weight.chunk(4), strict=True))
        bias = sum(share * expert for share, expert in zip(pi, layer.bias.chunk(4), strict=True))
        outputs.append(functional.conv2d(image, weight, bias, padding=kernel // 2, groups=groups))
    slow = functional.silu(layer.norm(torch.stack(outputs)))
    assert_same_with_gradients(layer(x), slow, [x, layer.weight, layer.bias, first.weight])


def test_fusion():
    fusion = Fusion(3)
    maps = [torch.full((1, 1, 1, 1), value) for value in (1.0, 10.0, 100.0)]
    assert fusion(maps).item() == pytest.approx(111 / 3.0001)
    fusion.theta.data = torch.tensor([2.0, -1.0, 0.5])
    assert fusion(maps).item() == pytest.approx((2 * 1 + 0 * 10 + 0.5 * 100) / 2.5001)
    fusion.theta.data = -torch.ones(3)
    assert fusion(maps).item() == 0


def test_carafe():
    layer = randomised(CARAFE(6, hidden=8))
    x = torch.randn(2, 6, 3, 4, dtype=torch.double, requires_grad=True)
    logits, slow = layer.encoder(x), torch.zeros(2, 6, 6, 8, dtype=torch.double)
    for n, i, j, a, b in itertools.product(range(2), range(3), range(4), range(2), range(2)):
        weights = torch.stack([logits[n, 4 * t + 2 * a + b, i, j] for t in range(25)]).softmax(0)
        near = [(t, i + t // 5 - 2, j + t % 5 - 2) for t in range(25)]
        slow[n, :, 2 * i + a, 2 * j + b] = sum(
            weights[t] * x[n, :, r, c] for t, r, c in near if 0 <= r < 3 and 0 <= c < 4
        )
    assert_same_with_gradients(layer(x), slow, [x, layer.encoder[1].conv.weight])


def test_attention():
    layer = randomised(Attention(128))
    x = torch.randn(1, 128, 3, 4, dtype=torch.double, requires_grad=True)
    attended, values = [], []
    for head in layer.qkv(x)[0].flatten(1).chunk(2):
        query, key, value = head[:32], head[32:64], head[64:]
        attended.append(((query.T @ key / 32**0.5).softmax(1) @ value.T).T)
        values.append(value)
    slow = layer.project(torch.cat(attended).view_as(x) + layer.position(torch.cat(values).view_as(x)))
    assert_same_with_gradients(layer(x), slow, [x])
