"""A feature pyramid (Lin et al., 2017) of dense 3x3 convolutions, sums and ReLU, which INT8 runs at full speed."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from crayfish_mm.models.layers.detr_conv import DetrConv
from crayfish_mm.models.necks.levels import find_levels
from crayfish_mm.registry import MODELS


@MODELS.register_module()
class LeanFPN(nn.Module):
    """One pass down to stride 4. The three coarser maps get one more convolution, so that heads can be 1x1.

    Args:
        widths: The channels at strides 4, 8, 16 and 32.
    """

    strides = (4, 8, 16, 32)

    def __init__(
        self, in_channels: Sequence[int], in_strides: Sequence[int], widths: Sequence[int] = (32, 48, 96, 96)
    ) -> None:
        super().__init__()
        if len(widths) != len(self.strides):
            raise ValueError(f"widths must have a value for each of the strides {self.strides}")
        self.levels, self.out_channels = find_levels(in_strides, self.strides), list(widths)
        read_channels = [in_channels[level] for level in self.levels]
        self.laterals = nn.ModuleList(DetrConv(*pair, act=None) for pair in zip(read_channels, widths, strict=True))
        self.reductions = nn.ModuleList(DetrConv(*pair, act=None) for pair in zip(widths[1:], widths, strict=False))
        self.mixes = nn.ModuleList(DetrConv(width, width, 3, act="ReLU") for width in widths)
        self.towers = nn.ModuleList(DetrConv(width, width, 3, act="ReLU") for width in widths[1:])

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        mixed: list[Tensor] = []
        for index, level in reversed(list(enumerate(self.levels))):
            x = self.laterals[index](maps[level])
            if mixed:  # Masks are drawn from the finest map, where repeated cells would show as steps.
                mode = "nearest" if index else "bilinear"
                x = x + functional.interpolate(self.reductions[index](mixed[0]), scale_factor=2, mode=mode)
            mixed.insert(0, self.mixes[index](x.relu()))
        return [mixed[0], *(tower(x) for tower, x in zip(self.towers, mixed[1:], strict=True))]
