"""RT-DETR's fusion block (Zhao et al., 2024), of RepVGG units (Ding et al., 2021) without their identity branch.

Rep(x) = SiLU(BN(conv3x3(x)) + BN(conv1x1(x)))
"""

from torch import Tensor, nn

from crayfish_mm.models.layers.conv import TwoKernels
from crayfish_mm.models.layers.detr_conv import DetrConv


class Rep(TwoKernels):
    def __init__(self, channels: int) -> None:
        super().__init__(DetrConv(channels, channels, 3, act=None), DetrConv(channels, channels, act=None))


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
