"""Convolutions that oneDNN, the library behind torch on a CPU, trains badly. Each gets an equal form to train in."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class _Float32OnCpu(nn.Conv2d):
    """For depthwise layers, whose bfloat16 backward pass takes 40 times as long with a stride, and twice past 3x3."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu):
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.float()).to(x.dtype)


class _SlicedOnCpu(nn.Conv2d):
    """For strided 1x1 layers of under 16 inputs, whose channels-last backward pass crashes torch 2.14 with AVX-512."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu):
            return super().forward(x)
        return functional.conv2d(x[..., :: self.stride[0], :: self.stride[1]], self.weight, self.bias)


def adapt_to_cpu_training(network: nn.Module) -> None:
    """Change the class of each such layer. Its weights, and what it does in prediction, stay as they are."""
    for layer in network.modules():
        if type(layer) is not nn.Conv2d:
            continue
        strided = max(layer.stride) > 1
        if layer.groups == layer.in_channels > 1 and (strided or max(layer.kernel_size) > 3):
            layer.__class__ = _Float32OnCpu
        elif (
            strided
            and layer.in_channels < 16
            and (layer.kernel_size, layer.padding, layer.groups) == ((1, 1), (0, 0), 1)
        ):
            layer.__class__ = _SlicedOnCpu
