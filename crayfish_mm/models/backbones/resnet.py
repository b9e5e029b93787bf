"""RT-DETR's backbone: ResNet variant d (He et al., 2016 and 2019).

y = ReLU(residual(x) + shortcut(x)). The first block of every stage projects its shortcut, even where the shape stays.
"""

from typing import Self

from torch import Tensor, nn

from crayfish_mm.models.backbones.norms import freeze_norms
from crayfish_mm.models.backbones.staged import StagedBackbone
from crayfish_mm.models.layers.detr_conv import DetrConv
from crayfish_mm.registry import MODELS

# Blocks per stage, and whether they are bottlenecks.
_DEPTHS = {18: ((2, 2, 2, 2), False), 50: ((3, 4, 6, 3), True), 101: ((3, 4, 23, 3), True)}


class Block(nn.Module):
    """Two 3x3 convolutions, or a bottleneck whose output is four times `width`."""

    def __init__(self, in_channels: int, width: int, stride: int, bottleneck: bool, project: bool) -> None:
        super().__init__()
        self.out_channels = 4 * width if bottleneck else width
        if bottleneck:
            first = [DetrConv(in_channels, width, act="ReLU"), DetrConv(width, width, 3, stride, act="ReLU")]
        else:
            first = [DetrConv(in_channels, width, 3, stride, act="ReLU")]
        self.residual = nn.Sequential(*first, DetrConv(width, self.out_channels, 1 if bottleneck else 3, act=None))
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.append(nn.AvgPool2d(stride, ceil_mode=True))
        if project:
            self.shortcut.append(DetrConv(in_channels, self.out_channels, act=None))

    def forward(self, x: Tensor) -> Tensor:
        return self.residual(x).add_(self.shortcut(x)).relu_()


@MODELS.register_module()
class ResNetD(StagedBackbone):
    """`depth` is 18, 50 or 101. It starts from random weights, so freeze parts of it only when loading a checkpoint."""

    def __init__(self, depth: int = 18, freeze_stem: bool = False, freeze_norm: bool = False) -> None:
        if depth not in _DEPTHS:
            raise ValueError(f"depth must be one of {list(_DEPTHS)}")
        repeats, bottleneck = _DEPTHS[depth]
        stages, widths = [], [64]
        for level, count in enumerate(repeats):
            first = Block(widths[-1], 64 << level, 2 if level else 1, bottleneck, project=True)
            rest = (Block(first.out_channels, 64 << level, 1, bottleneck, project=False) for _ in range(count - 1))
            stages.append(nn.Sequential(first, *rest))
            widths.append(first.out_channels)
        super().__init__(stages, widths[1:])
        self.stem = nn.Sequential(
            DetrConv(3, 32, 3, 2, act="ReLU"),
            DetrConv(32, 32, 3, act="ReLU"),
            DetrConv(32, 64, 3, act="ReLU"),
            nn.MaxPool2d(3, 2, 1),
        ).requires_grad_(not freeze_stem)
        self.freeze_stem, self.freeze_norm = freeze_stem, freeze_norm
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.freeze_norm or self.freeze_stem:
            freeze_norms(self if self.freeze_norm else self.stem)
        return self

    def forward(self, x: Tensor) -> list[Tensor]:
        return super().forward(self.stem(x))
