"""The YOLO family's cross-stage blocks (after Wang et al., 2020) and its pooling pyramid.

Each is a `CrossStage` or a `SplitChain`; they differ in the units that they chain.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from crayfish_mm.models.layers.conv import Conv, TwoKernels, depthwise
from crayfish_mm.registry import MODELS


class Residual(nn.Module):
    """x + layers(x), or only layers(x) without `residual`."""

    def __init__(self, *layers: nn.Module, residual: bool = True) -> None:
        super().__init__()
        self.body, self.residual = nn.Sequential(*layers), residual

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.residual else self.body(x)


class Bottleneck(Residual):
    def __init__(self, channels: int, expansion: float, first_kernel: int = 3, residual: bool = True) -> None:
        hidden = int(channels * expansion)
        super().__init__(Conv(channels, hidden, first_kernel), Conv(hidden, channels, 3), residual=residual)


class CrossStage(nn.Module):
    """Half of the output's width passes the `units`, and half goes round them."""

    def __init__(self, in_channels: int, out_channels: int, units: Iterable[nn.Module]) -> None:
        super().__init__()
        half = out_channels // 2
        self.main = nn.Sequential(Conv(in_channels, half), *units)
        self.bypass = Conv(in_channels, half)
        self.merge = Conv(2 * half, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.main(x), self.bypass(x)], 1))


class C3k(CrossStage):
    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, (Bottleneck(channels // 2, 1.0) for _ in range(2)))


@MODELS.register_module()
class C3(CrossStage):
    """YOLOv5's block."""

    def __init__(self, in_channels: int, out_channels: int, repeats: int = 1, residual: bool = True) -> None:
        units = (Bottleneck(out_channels // 2, 1.0, 1, residual) for _ in range(repeats))
        super().__init__(in_channels, out_channels, units)


class SplitChain(nn.Module):
    """Two parts of `hidden` channels, the second of which starts a chain. Both, and every link's output, are merged.

    Links give `hidden` channels unless `link_channels` says otherwise.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        hidden: int,
        links: Iterable[nn.Module],
        link_channels: int | None = None,
        act: str = "SiLU",
    ) -> None:
        super().__init__()
        self.split = Conv(in_channels, 2 * hidden, act=act)
        self.chain = nn.ModuleList(links)
        self.merge = Conv(2 * hidden + len(self.chain) * (link_channels or hidden), out_channels, act=act)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.split(x)]
        y = parts[0].chunk(2, 1)[1].contiguous(memory_format=torch.channels_last)
        for block in self.chain:
            y = block(y)
            parts.append(y)
        return self.merge(torch.cat(parts, 1))


@MODELS.register_module()
class C3k2(SplitChain):
    """YOLO11's block: a chain of narrowed bottlenecks, or of C3k blocks if `nested`."""

    def __init__(
        self, in_channels: int, out_channels: int, repeats: int = 1, nested: bool = False, expansion: float = 0.5
    ) -> None:
        hidden = int(out_channels * expansion)
        links = (C3k(hidden) if nested else Bottleneck(hidden, 0.5) for _ in range(repeats))
        super().__init__(in_channels, out_channels, hidden, links)


@MODELS.register_module()
class C2f(SplitChain):
    """YOLOv8's block."""

    def __init__(self, in_channels: int, out_channels: int, repeats: int = 1, residual: bool = True) -> None:
        hidden = out_channels // 2
        links = (Bottleneck(hidden, 1.0, residual=residual) for _ in range(repeats))
        super().__init__(in_channels, out_channels, hidden, links)


@MODELS.register_module()
class ELAN(SplitChain):
    """YOLOv7's block (Wang et al., 2023): `links` links, each `convs` 3x3 convolutions, at half width if `narrow`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        expansion: float = 0.5,
        links: int = 2,
        convs: int = 1,
        narrow: bool = False,
        act: str = "SiLU",
    ) -> None:
        hidden = int(out_channels * expansion)
        width = hidden // 2 if narrow else hidden
        chain = (
            nn.Sequential(*(Conv(width if link or conv else hidden, width, 3, act=act) for conv in range(convs)))
            for link in range(links)
        )
        super().__init__(in_channels, out_channels, hidden, chain, width, act)


@MODELS.register_module()
class GELAN(SplitChain):
    """YOLOv9's block (Wang et al., 2024): two links, each a cross stage of three re-parameterised bottlenecks."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        hidden, half = out_channels // 2, out_channels // 4

        def unit() -> nn.Module:
            return Residual(TwoKernels(Conv(half, half, 3, act=None), Conv(half, half, act=None)), Conv(half, half, 3))

        def link() -> nn.Module:
            return nn.Sequential(CrossStage(hidden, hidden, [unit(), unit(), unit()]), Conv(hidden, hidden, 3))

        super().__init__(in_channels, out_channels, hidden, [link(), link()])


@MODELS.register_module()
class C2fCIB(SplitChain):
    """YOLOv10's block (Wang et al., 2024): a chain of compact inverted bottlenecks with a 7x7 kernel."""

    def __init__(self, in_channels: int, out_channels: int, repeats: int = 1) -> None:
        hidden = out_channels // 2

        def link() -> nn.Module:
            large = TwoKernels(depthwise(2 * hidden, 7, act=None), depthwise(2 * hidden, 3, act=None))
            widen, narrow = Conv(hidden, 2 * hidden), Conv(2 * hidden, hidden)
            return Residual(depthwise(hidden, 3), widen, large, narrow, depthwise(hidden, 3))

        super().__init__(in_channels, out_channels, hidden, (link() for _ in range(repeats)))


@MODELS.register_module()
class SPPF(nn.Module):
    """Spatial pyramid pooling, by three 5x5 max-pools in a row, which equal pools of 5, 9 and 13 side by side."""

    def __init__(self, in_channels: int, out_channels: int, expansion: float = 0.5, act: str = "SiLU") -> None:
        super().__init__()
        hidden = int(in_channels * expansion)
        self.reduce = Conv(in_channels, hidden, act=act)
        self.pool = nn.MaxPool2d(5, stride=1, padding=2)
        self.merge = Conv(4 * hidden, out_channels, act=act)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.reduce(x)]
        for _ in range(3):
            levels.append(self.pool(levels[-1]))
        return self.merge(torch.cat(levels, 1))
