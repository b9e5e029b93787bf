"""Ways to double a map's height and width."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from crayfish_mm.models.layers.conv import Conv
from crayfish_mm.registry import MODELS

NEAREST = {"type": "Nearest"}
"""What a neck upsamples with, unless its config names something else."""


@MODELS.register_module()
class Nearest(nn.Upsample):
    def __init__(self) -> None:
        super().__init__(scale_factor=2, mode="nearest")


@MODELS.register_module()
class CARAFE(nn.Module):
    """Content-aware reassembly (Wang et al., 2019): each output is a predicted mix of its source's neighbours.

    y[c, 2i+a, 2j+b] = sum_t softmax_t(E[4t + 2a + b, i, j]) x[c, i + t // k - k // 2, j + t % k - k // 2]
    """

    def __init__(self, channels: int, hidden: int = 64, kernel: int = 5) -> None:
        super().__init__()
        self.kernel = kernel
        self.encoder = nn.Sequential(Conv(channels, hidden), Conv(hidden, 4 * kernel**2, 3, act=None))

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        kernel, reach = self.kernel, self.kernel // 2
        weights = self.encoder(x).permute(0, 2, 3, 1).reshape(-1, kernel**2, 4).transpose(1, 2).softmax(-1)
        # Neighbours are gathered at the low resolution, one axis at a time; `unfold` has a far slower backward pass.
        near = functional.pad(x.permute(0, 2, 3, 1), (0, 0, reach, reach, reach, reach))
        near = torch.cat([near[:, :, shift : shift + width] for shift in range(kernel)], -1)
        near = torch.cat([near[:, shift : shift + height] for shift in range(kernel)], -1)
        y = torch.bmm(weights, near.view(-1, kernel**2, channels)).view(batch, height, width, 2, 2 * channels)
        return y.transpose(2, 3).reshape(batch, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)
