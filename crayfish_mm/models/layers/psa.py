"""Self-attention on maps: YOLO11's C2PSA, and YOLOv12's area attention (Tian et al., 2025)."""

import torch
from torch import Tensor, nn

from crayfish_mm.models.layers.conv import Conv, depthwise
from crayfish_mm.models.layers.csp import C3k, Residual
from crayfish_mm.registry import MODELS

_KEY = 32


class Attention(nn.Module):
    """A head for every `value` channels. A depthwise convolution of the values stands in for a position code.

    A position attends to those of its own area: one of `areas` equal runs of the positions, taken row by row.
    """

    def __init__(self, channels: int, value: int = 64, kernel: int = 3, areas: int = 1) -> None:
        super().__init__()
        if channels % value:
            raise ValueError(f"attention needs a multiple of {value} channels, not {channels}")
        self.heads, self.value, self.areas = channels // value, value, areas
        self.qkv = Conv(channels, self.heads * (2 * _KEY + value), act=None)
        self.position = depthwise(channels, kernel, act=None)
        self.project = Conv(channels, channels, act=None)

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        runs = (batch * self.areas, height * width // self.areas, self.heads, 2 * _KEY + self.value)
        tokens = self.qkv(x).permute(0, 2, 3, 1).reshape(runs).transpose(1, 2)
        query, key, value = tokens.split([_KEY, _KEY, self.value], -1)
        attended = (query @ key.transpose(2, 3) * _KEY**-0.5).softmax(-1) @ value

        def as_map(heads: Tensor) -> Tensor:
            return heads.transpose(1, 2).reshape(batch, height, width, channels).permute(0, 3, 1, 2)

        return self.project(as_map(attended) + self.position(as_map(value)))


def _feed_forward(channels: int) -> nn.Module:
    return nn.Sequential(Conv(channels, 2 * channels), Conv(2 * channels, channels, act=None))


@MODELS.register_module()
class C2PSA(nn.Module):
    """Attention over all positions, on half of the channels."""

    def __init__(self, channels: int, repeats: int = 1) -> None:
        super().__init__()
        half = channels // 2
        self.split = Conv(channels, channels)
        self.residuals = nn.ModuleList()
        for _ in range(repeats):
            feed_forward = _feed_forward(half)
            self.residuals.extend([Attention(half), feed_forward])
        self.merge = Conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        bypass, y = self.split(x).chunk(2, 1)
        for residual in self.residuals:
            y = y + residual(y)
        return self.merge(torch.cat([bypass, y], 1))


@MODELS.register_module()
class A2C2f(nn.Module):
    """A chain at half width, all merged. A link is two rounds of attention in `areas`, or a C3k if that is None."""

    def __init__(self, in_channels: int, out_channels: int, repeats: int = 1, areas: int | None = None) -> None:
        super().__init__()
        if areas not in (None, 1, 2, 4):
            raise ValueError("areas must be None, 1, 2 or 4, to divide a map evenly")
        hidden = out_channels // 2
        self.enter = Conv(in_channels, hidden)
        self.chain = nn.ModuleList(_area_link(hidden, areas) if areas else C3k(hidden) for _ in range(repeats))
        self.merge = Conv((1 + repeats) * hidden, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.enter(x)]
        for link in self.chain:
            parts.append(link(parts[-1]))
        return self.merge(torch.cat(parts, 1))


def _area_link(channels: int, areas: int) -> nn.Module:
    link = nn.Sequential()
    for _ in range(2):
        link.extend([Residual(Attention(channels, 32, 7, areas)), Residual(_feed_forward(channels))])
    for module in link.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.trunc_normal_(module.weight, std=0.02)
    return link
