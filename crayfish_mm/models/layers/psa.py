"""C2PSA: self-attention over all positions, on half of the channels."""

import torch
from torch import Tensor, nn

from crayfish_mm.models.layers.conv import Conv, depthwise

_KEY, _VALUE = 32, 64


class Attention(nn.Module):
    """A head for every 64 channels. A depthwise convolution of the values stands in for a position code."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heads = channels // _VALUE
        self.qkv = Conv(channels, self.heads * (2 * _KEY + _VALUE), act=None)
        self.position = depthwise(channels, 3, act=None)
        self.project = Conv(channels, channels, act=None)

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        tokens = self.qkv(x).permute(0, 2, 3, 1).reshape(batch, height * width, self.heads, -1).transpose(1, 2)
        query, key, value = tokens.split([_KEY, _KEY, _VALUE], -1)
        attended = (query @ key.transpose(2, 3) * _KEY**-0.5).softmax(-1) @ value

        def as_map(heads: Tensor) -> Tensor:
            return heads.transpose(1, 2).reshape(batch, height, width, channels).permute(0, 3, 1, 2)

        return self.project(as_map(attended) + self.position(as_map(value)))


class C2PSA(nn.Module):
    def __init__(self, channels: int, repeats: int) -> None:
        super().__init__()
        half = channels // 2
        self.split = Conv(channels, channels)
        self.residuals = nn.ModuleList()
        for _ in range(repeats):
            feed_forward = nn.Sequential(Conv(half, 2 * half), Conv(2 * half, half, act=None))
            self.residuals.extend([Attention(half), feed_forward])
        self.merge = Conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        bypass, y = self.split(x).chunk(2, 1)
        for residual in self.residuals:
            y = y + residual(y)
        return self.merge(torch.cat([bypass, y], 1))
