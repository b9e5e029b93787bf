"""YOLO11's cross-stage blocks and its pooling pyramid."""

import torch
from torch import Tensor, nn

from crayfish_mm.models.layers.conv import Conv


class Bottleneck(nn.Module):
    def __init__(self, channels: int, expansion: float) -> None:
        super().__init__()
        hidden = int(channels * expansion)
        self.body = nn.Sequential(Conv(channels, hidden, 3), Conv(hidden, channels, 3))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


class C3k(nn.Module):
    """Half the width passes two bottlenecks, and half goes round them."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.main = nn.Sequential(Conv(channels, half), Bottleneck(half, 1.0), Bottleneck(half, 1.0))
        self.bypass = Conv(channels, half)
        self.merge = Conv(2 * half, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.main(x), self.bypass(x)], 1))


class C3k2(nn.Module):
    """A chain of `repeats` bottlenecks, or of C3k blocks if `nested`, all of whose outputs are merged."""

    def __init__(self, in_channels: int, out_channels: int, repeats: int, nested: bool, expansion: float = 0.5) -> None:
        super().__init__()
        hidden = int(out_channels * expansion)
        self.split = Conv(in_channels, 2 * hidden)
        self.chain = nn.ModuleList(C3k(hidden) if nested else Bottleneck(hidden, 0.5) for _ in range(repeats))
        self.merge = Conv((2 + repeats) * hidden, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.split(x)]
        y = parts[0].chunk(2, 1)[1].contiguous(memory_format=torch.channels_last)
        for block in self.chain:
            y = block(y)
            parts.append(y)
        return self.merge(torch.cat(parts, 1))


class SPPF(nn.Module):
    """Spatial pyramid pooling, by three 5x5 max-pools in a row."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.reduce = Conv(in_channels, in_channels // 2)
        self.pool = nn.MaxPool2d(5, stride=1, padding=2)
        self.merge = Conv(in_channels // 2 * 4, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.reduce(x)]
        for _ in range(3):
            levels.append(self.pool(levels[-1]))
        return self.merge(torch.cat(levels, 1))
