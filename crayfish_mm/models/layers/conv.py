"""Convolution, batch normalisation and activation."""

from typing import Any

import torch
from mmcv.cnn import ConvModule, fuse_conv_bn
from torch import Tensor, nn
from torch.nn import functional

from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.registry import MODELS

YOLO_NORM = {"eps": 1e-3, "momentum": 0.03}
# A closed list, because a checkpoint's layer table names these and mmcv would import any dotted path.
_ACTIVATIONS: dict[str, dict[str, Any]] = {"SiLU": {}, "ReLU": {}, "GELU": {}, "LeakyReLU": {"negative_slope": 0.1}}


@MODELS.register_module()
class Conv(ConvModule):
    """Padded to keep the size unless `padding` says otherwise. `act` is SiLU, ReLU, GELU, LeakyReLU (0.1) or None."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int = 1,
        stride: int = 1,
        *,
        groups: int = 1,
        dilation: int = 1,
        padding: int | None = None,
        act: str | None = "SiLU",
        norm: dict[str, float] = YOLO_NORM,
    ) -> None:
        if act and act not in _ACTIVATIONS:
            raise CrayfishError(f"unknown activation {act!r}. {suggest(str(act), _ACTIVATIONS)}")
        super().__init__(
            in_channels,
            out_channels,
            kernel,
            stride,
            padding=dilation * (kernel // 2) if padding is None else padding,
            dilation=dilation,
            groups=groups,
            norm_cfg={**norm, "type": "BN"},
            act_cfg={"type": act, **_ACTIVATIONS[act]} if act else None,
            # SiLU needs its input for the backward pass, so in place it would copy it.
            inplace=act in ("ReLU", "LeakyReLU"),
        )

    def init_weights(self) -> None:
        """Keep PyTorch's initialisation, which the papers' networks start from, in place of mmcv's."""


def depthwise(channels: int, kernel: int, stride: int = 1, act: str | None = "SiLU") -> Conv:
    return Conv(channels, channels, kernel, stride, groups=channels, act=act)


class TwoKernels(nn.Module):
    """SiLU(wide(x) + point(x)), for two `Conv` without activation that differ in their odd kernel size."""

    def __init__(self, wide: Conv, point: Conv) -> None:
        super().__init__()
        self.wide = wide
        self.point: Conv | None = point

    def forward(self, x: Tensor) -> Tensor:
        return functional.silu(self.wide(x) if self.point is None else self.wide(x) + self.point(x))

    @torch.no_grad()
    def merge_branches(self) -> None:
        """Add the small kernel to the centre of the large one, which leaves one convolution."""
        if self.point is not None:
            fuse_conv_bn(self)
            margin = (self.wide.kernel_size[0] - self.point.kernel_size[0]) // 2
            self.wide.conv.weight += functional.pad(self.point.conv.weight, [margin] * 4)
            self.wide.conv.bias += self.point.conv.bias
            self.point = None
