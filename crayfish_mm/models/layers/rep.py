"""RT-DETR's fusion block (Zhao et al., 2024), of RepVGG units (Ding et al., 2021) without their identity branch.

Rep(x) = SiLU(BN(conv3x3(x)) + BN(conv1x1(x)))
"""

import torch
from mmcv.cnn import fuse_conv_bn
from torch import Tensor, nn
from torch.nn import functional

from crayfish_mm.models.layers.conv import Conv
from crayfish_mm.models.layers.detr_conv import DetrConv


class Rep(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.wide = DetrConv(channels, channels, 3, act=None)
        self.point: Conv | None = DetrConv(channels, channels, act=None)

    def forward(self, x: Tensor) -> Tensor:
        return functional.silu(self.wide(x) if self.point is None else self.wide(x) + self.point(x))

    @torch.no_grad()
    def merge_branches(self) -> None:
        """Add the 1x1 kernel to the centre of the 3x3, which leaves one convolution."""
        if self.point is not None:
            fuse_conv_bn(self)
            self.wide.conv.weight += functional.pad(self.point.conv.weight, (1, 1, 1, 1))
            self.wide.conv.bias += self.point.conv.bias
            self.point = None


class RepC3(nn.Module):
    """Three Rep units, `expansion` times as wide as the output, beside a bypass."""

    def __init__(self, in_channels: int, out_channels: int, expansion: float) -> None:
        super().__init__()
        hidden = int(out_channels * expansion)
        self.main = nn.Sequential(DetrConv(in_channels, hidden), *(Rep(hidden) for _ in range(3)))
        self.bypass = DetrConv(in_channels, hidden)
        self.merge = nn.Identity() if hidden == out_channels else DetrConv(hidden, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(self.main(x) + self.bypass(x))
