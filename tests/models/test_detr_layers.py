"""The layers of RT-DETR and SCM-DETR against slow, literal versions of their equations."""

import itertools
import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from crayfish_mm.models.layers.deformable import DeformableAttention
from crayfish_mm.models.layers.rep import Rep
from crayfish_mm.models.layers.transformer import SelfAttention
from crayfish_mm.models.necks.csfn import CSFN
from crayfish_mm.models.necks.hybrid_encoder import AIFI, HybridEncoder, position_code
from crayfish_mm.models.necks.msdm import MSDM, GSConv

CLOSE = dict(atol=1e-4, rtol=1e-4)


def scrambled(module):
    """No weight keeps its neutral start, and no BN its neutral statistics."""
    torch.manual_seed(0)
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5) if name.endswith("running_var") else tensor.normal_(0, 0.4)
    return module.eval().requires_grad_(False)


def literal_conv(block, x, act=functional.silu, **options):
    bn = block.bn
    y = functional.conv2d(x, block.conv.weight, **options)
    return act(functional.batch_norm(y, bn.running_mean, bn.running_var, bn.weight, bn.bias, eps=1e-5))


def bilinear(cells, x, y):
    """Read (height, width, channels) at shares x and y, with centres at (index + 0.5) / size and zeros outside."""
    height, width, channels = cells.shape
    x, y, total = float(x) * width - 0.5, float(y) * height - 0.5, torch.zeros(channels)
    for row, column in itertools.product((math.floor(y), math.floor(y) + 1), (math.floor(x), math.floor(x) + 1)):
        if 0 <= row < height and 0 <= column < width:
            total += (1 - abs(y - row)) * (1 - abs(x - column)) * cells[row, column]
    return total


def test_deformable_attention_is_a_weighted_sum_of_bilinear_samples():
    shapes, heads, points = [(4, 6), (2, 3), (1, 2)], 2, 4
    attention = scrambled(DeformableAttention(8, heads, len(shapes), points))
    queries, boxes, memory = 3 * torch.randn(2, 5, 8), torch.rand(2, 5, 4), torch.randn(2, 32, 8)
    joined, outside = torch.zeros(2, 5, heads, 4), 0
    for image, query, head in itertools.product(range(2), range(5), range(heads)):
        values = attention.value(memory[image]).split([24, 6, 2])
        offsets = attention.offsets(queries[image, query]).view(heads, 3, points, 2)[head]
        weights = attention.weights(queries[image, query]).view(heads, -1)[head].softmax(0).view(3, points)
        for level, point in itertools.product(range(3), range(points)):
            x, y = boxes[image, query, :2] + offsets[level, point] * boxes[image, query, 2:] / 8
            cells = values[level].view(*shapes[level], heads, 4)[:, :, head]
            joined[image, query, head] += weights[level, point] * bilinear(cells, x, y)
            outside += not (0 < x < 1 and 0 < y < 1)
    assert outside
    assert_close(attention(queries, boxes, memory, shapes), attention.output(joined.flatten(2)), **CLOSE)


def test_each_head_starts_on_its_own_ray():
    start = DeformableAttention(32, 8, 3, 4).offsets.bias.detach().view(8, 3, 4, 2)
    rays = [(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)]
    expected = torch.tensor([[[[n * x, n * y] for n in (1.0, 2.0, 3.0, 4.0)]] * 3 for x, y in rays])
    assert_close(start, expected)


def test_position_code_is_rows_then_columns():
    frequencies = [10000 ** (-i / 64) for i in range(64)]
    expected = [
        [
            wave(place * frequency)
            for place in (row, column)
            for wave in (math.sin, math.cos)
            for frequency in frequencies
        ]
        for row in range(3)
        for column in range(5)
    ]
    assert_close(position_code(3, 5, 256, torch.device("cpu")), torch.tensor(expected))


def pytorchs_attention(ours, x, position, hidden=None):
    theirs = nn.MultiheadAttention(x.shape[-1], ours.heads, batch_first=True)
    theirs.in_proj_weight.data = torch.cat([ours.query_key.weight, ours.value.weight])
    theirs.in_proj_bias.data = torch.cat([ours.query_key.bias, ours.value.bias])
    theirs.out_proj.load_state_dict(ours.output.state_dict())
    return ours.norm(x + theirs(x + position, x + position, x, attn_mask=hidden)[0])


def test_masked_self_attention_equals_pytorchs():
    attention = scrambled(SelfAttention(16, 4))
    x, position, visible = torch.randn(2, 6, 16), torch.randn(2, 6, 16), torch.ones(6, 6, dtype=torch.bool).tril()
    assert_close(attention(x, position, visible), pytorchs_attention(attention, x, position, ~visible), **CLOSE)


def test_aifi_is_a_post_norm_layer_over_the_cells():
    aifi, x = scrambled(AIFI(16, 4, 24)), torch.randn(2, 16, 2, 3)
    tokens = pytorchs_attention(aifi.attention, x.flatten(2).mT, position_code(2, 3, 16, x.device))
    first, _, second = aifi.feed_forward.mlp
    tokens = aifi.feed_forward.norm(tokens + second(functional.gelu(first(tokens))))
    assert_close(aifi(x), tokens.mT.reshape(x.shape), **CLOSE)


def test_a_merged_rep_unit_is_one_convolution_with_the_same_output():
    rep, x = scrambled(Rep(6)), torch.randn(2, 6, 5, 4)
    wide, point = literal_conv(rep.wide, x, nn.Identity(), padding=1), literal_conv(rep.point, x, nn.Identity())
    assert_close(rep(x), functional.silu(wide + point), **CLOSE)
    for _ in range(2):  # A second call changes nothing.
        rep.merge_branches()
        assert_close(rep(x), functional.silu(wide + point), **CLOSE)
    assert [tuple(parameter.shape) for parameter in rep.parameters()] == [(6, 6, 3, 3), (6,)]


def test_gsconv_lists_even_channels_then_odd():
    gsconv, x = scrambled(GSConv(5, 12)), torch.randn(2, 5, 6, 7)
    dense = literal_conv(gsconv.dense, x)
    joined = torch.cat([dense, literal_conv(gsconv.depthwise, dense, padding=2, groups=6)], 1)
    assert_close(gsconv(x), joined[:, [0, 2, 4, 6, 8, 10, 1, 3, 5, 7, 9, 11]], **CLOSE)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("kernel", [1, 3])
def test_msdm_is_a_3d_convolution_and_a_maximum_over_scales(kernel, training):
    msdm = scrambled(MSDM([3, 4, 5], 8, kernel)).train(training)
    maps = [torch.randn(2, 3, 8, 12), torch.randn(2, 4, 4, 6), torch.randn(2, 5, 2, 3)]
    fine, middle, coarse = (gsconv(x) for gsconv, x in zip(msdm.levels, maps, strict=True))
    pooled = fine.view(2, 8, 4, 2, 6, 2).mean((3, 5))
    enlarged = functional.interpolate(coarse, (4, 6), mode="bilinear", align_corners=False)
    conv, bn = msdm.across_scales.children()
    y = functional.conv3d(
        torch.stack([pooled, middle, enlarged], 2), conv.weight[..., None], padding=(kernel // 2, 0, 0)
    )
    y = functional.batch_norm(y, bn.running_mean.clone(), bn.running_var.clone(), bn.weight, bn.bias, training)
    assert_close(msdm(maps), functional.leaky_relu(y, 0.1).amax(2), **CLOSE)


@pytest.mark.parametrize("spatial", [False, True])
def test_csfn_gates_channels_then_rows_and_columns(spatial):
    csfn = scrambled(CSFN(256, spatial))
    x, fused = torch.randn(1, 256, 4, 5) / 4, torch.randn(1, 256, 4, 5) / 4
    means, kernel = functional.pad(x.mean((0, 2, 3)), (2, 2)), csfn.channel.conv.weight.flatten()
    gated = torch.stack([x[:, c] * (means[c : c + 5] @ kernel).sigmoid() for c in range(256)], 1)
    expected = gated + fused
    if spatial:
        network = csfn.spatial
        merged = gated + literal_conv(network.side, fused)
        expected = literal_conv(network.dilated, merged, padding=2, dilation=2)

        def gate(conv, line):
            squeezed = literal_conv(network.squeeze, line.mean(-1)[..., None, None], functional.relu)
            return (conv.weight.view(256, 16) @ squeezed.flatten()).sigmoid()

        for i, j in itertools.product(range(4), range(5)):
            expected[0, :, i, j] *= gate(network.row_gate, merged[:, :, i]) * gate(network.column_gate, merged[..., j])
    assert_close(csfn(x, fused), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("enhancer", "stride"), [(None, 16), (dict(type="CSFN"), 16), (dict(type="CSFN"), 8)])
def test_the_encoder_is_wired_as_published_and_only_one_level_is_enhanced(enhancer, stride):
    options = dict(scale_fusion=dict(type="MSDM"), enhancer=enhancer, enhanced_stride=stride)
    neck = scrambled(HybridEncoder([2, 3, 4, 5], [4, 8, 16, 32], 16, 2, 8, **options))
    maps = [torch.randn(1, 2 + level, 16 >> level, 24 >> level) for level in range(4)]

    def fuse(block, *inputs):
        x = torch.cat(inputs, 1)
        return block.merge(block.main(x) + block.bypass(x))

    def up(x):
        return x.repeat_interleave(2, 2).repeat_interleave(2, 3)

    p3, p4, p5 = (literal_conv(c, x, nn.Identity()) for c, x in zip(neck.projections, maps[1:], strict=True))
    top5 = literal_conv(neck.lateral5, neck.aifi(p5))
    top4 = literal_conv(neck.lateral4, fuse(neck.top4, up(top5), p4))
    f3 = fuse(neck.out3, up(top4), p3)
    f4 = fuse(neck.out4, literal_conv(neck.down3, f3, stride=2, padding=1), top4)
    f5 = fuse(neck.out5, literal_conv(neck.down4, f4, stride=2, padding=1), top5)
    fused = neck.scale_fusion(maps[1:])
    if stride == 8:
        f3 = neck.enhancer(f3, up(fused))
    else:
        f4 = neck.enhancer(f4, fused) if enhancer else f4 + fused
    assert_close(neck(maps), [f3, f4, f5], **CLOSE)
