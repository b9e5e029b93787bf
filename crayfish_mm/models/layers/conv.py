"""Convolution, batch normalisation and activation."""

from mmcv.cnn import ConvModule

YOLO_NORM = {"eps": 1e-3, "momentum": 0.03}


class Conv(ConvModule):
    """Padded to keep the size unless `padding` says otherwise. `act` is an activation that mmcv registers, or None."""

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
        super().__init__(
            in_channels,
            out_channels,
            kernel,
            stride,
            padding=dilation * (kernel // 2) if padding is None else padding,
            dilation=dilation,
            groups=groups,
            norm_cfg={"type": "BN", **norm},
            act_cfg={"type": act} if act else None,
            inplace=act == "ReLU",  # SiLU needs its input for the backward pass, so in place it would copy it.
        )

    def init_weights(self) -> None:
        """Keep PyTorch's initialisation, which the papers' networks start from, in place of mmcv's."""


def depthwise(channels: int, kernel: int, stride: int = 1, act: str | None = "SiLU") -> Conv:
    return Conv(channels, channels, kernel, stride, groups=channels, act=act)
