"""The stem and block of PP-HGNetV2."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from crayfish_mm.models.layers.conv import Conv


class HGStem(nn.Module):
    """To stride 4, through a pooled branch beside a convolved one."""

    def __init__(self, hidden: int, out_channels: int) -> None:
        super().__init__()
        self.enter = Conv(3, hidden, 3, 2, act="ReLU")
        self.narrow = Conv(hidden, hidden // 2, 2, padding=0, act="ReLU")
        self.widen = Conv(hidden // 2, hidden, 2, padding=0, act="ReLU")
        self.leave = nn.Sequential(Conv(2 * hidden, hidden, 3, 2, act="ReLU"), Conv(hidden, out_channels, act="ReLU"))

    def forward(self, x: Tensor) -> Tensor:
        right_and_bottom = (0, 1, 0, 1)
        x = functional.pad(self.enter(x), right_and_bottom)
        convolved = self.widen(functional.pad(self.narrow(x), right_and_bottom))
        return self.leave(torch.cat([functional.max_pool2d(x, 2, stride=1), convolved], 1))


class HGBlock(nn.Module):
    """A chain of `unit(in_channels, hidden)`, whose input and outputs are all merged."""

    def __init__(
        self,
        in_channels: int,
        hidden: int,
        out_channels: int,
        repeats: int,
        unit: Callable[[int, int], nn.Module],
        act: str,
        residual: bool,
    ) -> None:
        super().__init__()
        self.residual = residual
        self.chain = nn.ModuleList(unit(hidden if index else in_channels, hidden) for index in range(repeats))
        self.merge = nn.Sequential(
            Conv(in_channels + repeats * hidden, out_channels // 2, act=act),
            Conv(out_channels // 2, out_channels, act=act),
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = [x]
        for unit in self.chain:
            parts.append(unit(parts[-1]))
        y = self.merge(torch.cat(parts, 1))
        return x + y if self.residual else y
