"""SCM-DETR's MSDM (Liu et al., 2026): GSConv (Li et al., 2024) on three levels, then fusion along a scale axis.

M = max_s LeakyReLU(BN(W_- x_(s-1) + W_0 x_s + W_+ x_(s+1)))        x_s = level s, aligned to the middle level
"""

from collections.abc import Sequence

import torch
from mmcv.cnn import ConvModule
from torch import Tensor, nn
from torch.nn import functional

from crayfish_mm.models.layers.detr_conv import DetrConv
from crayfish_mm.models.layers.transformer import as_tokens
from crayfish_mm.registry import MODELS


class GSConv(nn.Module):
    """Half of the channels are a convolution, and half a depthwise one of those. Even channels come out first."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        half = out_channels // 2
        self.dense, self.depthwise = DetrConv(in_channels, half), DetrConv(half, half, 5, groups=half)

    def forward(self, x: Tensor) -> Tensor:
        dense = self.dense(x)
        joined = torch.cat([dense, self.depthwise(dense)], 1).permute(0, 2, 3, 1)
        return joined.unflatten(-1, (-1, 2)).transpose(-1, -2).flatten(-2).permute(0, 3, 1, 2)


@MODELS.register_module()
class MSDM(nn.Module):
    """Turns three maps, fine to coarse, into one of the middle size. `scale_kernel` is 3, or 1 as in ASF-YOLO."""

    def __init__(self, in_channels: Sequence[int], width: int, scale_kernel: int = 3) -> None:
        super().__init__()
        if scale_kernel not in (1, 3):
            raise ValueError("scale_kernel must be 1 or 3")
        self.levels = nn.ModuleList(GSConv(channels, width) for channels in in_channels)
        # With scales as rows and cells as columns, no 3-D operator is needed and BN folds like any other.
        self.across_scales = ConvModule(
            width, width, (scale_kernel, 1), padding=(scale_kernel // 2, 0), norm_cfg={"type": "BN"}, act_cfg=None
        )

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        fine, middle, coarse = (gsconv(x) for gsconv, x in zip(self.levels, maps, strict=True))
        aligned = (
            functional.avg_pool2d(fine, 2),
            middle,
            functional.interpolate(coarse, scale_factor=2, mode="bilinear"),
        )
        stack = torch.stack([as_tokens(x) for x in aligned], 1).permute(0, 3, 1, 2)
        best = functional.max_pool2d(self.across_scales(stack), (3, 1))
        # LeakyReLU is monotonic, so applying it after the maximum gives the same result on a third of the values.
        tokens = functional.leaky_relu(as_tokens(best), 0.1)
        return tokens.unflatten(1, middle.shape[2:]).permute(0, 3, 1, 2)
