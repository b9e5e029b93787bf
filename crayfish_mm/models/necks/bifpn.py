"""The DHBC paper's BiFPN (after Tan et al., 2020): one width throughout, joining by learned weights.

y = sum_i w_i x_i / (sum_i w_i + 1e-4)        w_i = relu(theta_i)
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from crayfish_mm.models.layers.conv import Conv
from crayfish_mm.models.layers.csp import C3k2
from crayfish_mm.models.layers.upsample import NEAREST
from crayfish_mm.models.necks.levels import find_levels
from crayfish_mm.models.scale import Scale
from crayfish_mm.registry import MODELS, Spec, build


class Fusion(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.theta = nn.Parameter(torch.ones(inputs))

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        weights = self.theta.relu()
        first, *rest = (weights / (weights.sum() + 1e-4)).unbind()
        y = maps[0] * first
        for x, weight in zip(maps[1:], rest, strict=True):
            y = y + x * weight
        return y


@MODELS.register_module()
class BiFPN(nn.Module):
    strides = (8, 16, 32)

    def __init__(
        self, in_channels: Sequence[int], in_strides: Sequence[int], scale: Scale, upsample: Spec = NEAREST
    ) -> None:
        super().__init__()
        self.levels = find_levels(in_strides, (4, *self.strides))
        in2, *in345 = (in_channels[level] for level in self.levels)
        width = scale.channels(256)
        self.out_channels = [width] * 3

        def node(inputs: int) -> nn.Module:
            return nn.Sequential(Fusion(inputs), C3k2(width, width, scale.repeats(3), scale.nested))

        self.laterals = nn.ModuleList([Conv(in2, width, 3, 2), *(Conv(channels, width) for channels in in345)])
        self.up5, self.top4 = build(MODELS, upsample, channels=width), node(2)
        self.up4, self.top3 = build(MODELS, upsample, channels=width), node(2)
        self.out3 = node(3)
        self.down3, self.out4 = Conv(width, width, 3, 2), node(3)
        self.down4, self.out5 = Conv(width, width, 3, 2), node(2)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        p2, p3, p4, p5 = (lateral(maps[level]) for lateral, level in zip(self.laterals, self.levels, strict=True))
        top4 = self.top4([self.up5(p5), p4])
        top3 = self.top3([self.up4(top4), p3])
        out3 = self.out3([p2, p3, top3])
        out4 = self.out4([self.down3(out3), p4, top4])
        return [out3, out4, self.out5([self.down4(out4), p5])]
