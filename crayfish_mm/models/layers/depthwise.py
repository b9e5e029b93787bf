"""Training some depthwise convolutions in float32 on a CPU, because bfloat16 slows them down."""

import torch
from torch import Tensor, nn


class _Float32OnCpu(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu):
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.float()).to(x.dtype)


def train_depthwise_in_float32(network: nn.Module) -> None:
    """On a CPU, oneDNN's bfloat16 backward pass takes 40 times as long with a stride, and twice as long past 3x3."""
    for layer in network.modules():
        if type(layer) is not nn.Conv2d:
            continue
        if layer.groups == layer.in_channels > 1 and (max(layer.stride) > 1 or max(layer.kernel_size) > 3):
            layer.__class__ = _Float32OnCpu
