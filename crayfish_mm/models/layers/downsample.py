"""Ways to halve a map's height and width, other than a strided `Conv`."""

import torch
from torch import Tensor, nn

from crayfish_mm.models.layers.conv import Conv, depthwise
from crayfish_mm.registry import MODELS


@MODELS.register_module()
class MaxPool(nn.MaxPool2d):
    def __init__(self) -> None:
        super().__init__(2)


@MODELS.register_module()
class PoolAndConv(nn.Module):
    """YOLOv7's (Wang et al., 2023): half of the output is convolved down, and half is pooled."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        half = out_channels // 2
        self.convolved = nn.Sequential(Conv(in_channels, half), Conv(half, half, 3, 2))
        self.pooled = nn.Sequential(MaxPool(), Conv(in_channels, half))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.convolved(x), self.pooled(x)], 1)


@MODELS.register_module()
class AConv(nn.Sequential):
    """YOLOv9's (Wang et al., 2024): a 2x2 average before the strided convolution."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(nn.AvgPool2d(2, stride=1), Conv(in_channels, out_channels, 3, 2))


@MODELS.register_module()
class SCDown(nn.Sequential):
    """YOLOv10's (Wang et al., 2024): the width changes first, and then the size."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(Conv(in_channels, out_channels), depthwise(out_channels, 3, 2, act=None))
