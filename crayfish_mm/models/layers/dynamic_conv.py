"""Dynamic convolution (Chen et al., 2020), as the DHBC paper uses it.

pi = softmax(W2 relu(W1 mean(x) + b1) + b2)        y = act(BN((sum_k pi_k W_k) * x + sum_k pi_k b_k))
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from crayfish_mm.models.layers.conv import YOLO_NORM


class DynamicConv(nn.Module):
    """Each image is convolved with its own mixture of `experts` kernels. `router` is the router's hidden width."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel: int, groups: int, router: int, experts: int = 4
    ) -> None:
        super().__init__()
        self.groups, self.experts = groups, experts
        self.router = nn.Sequential(nn.Linear(in_channels, router), nn.ReLU(), nn.Linear(router, experts))
        # The experts are stacked along the output channels, so this is laid out like any convolution's weight.
        self.weight = nn.Parameter(torch.empty(experts * out_channels, in_channels // groups, kernel, kernel))
        bound = self.weight[0].numel() ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        self.bias = nn.Parameter(torch.zeros(experts * out_channels))
        self.norm = nn.BatchNorm2d(out_channels, YOLO_NORM["eps"], YOLO_NORM["momentum"])

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        # The mean is written as a sum, whose backward pass needs no new tensor of the map's size.
        mixture = self.router(x.sum((2, 3)) / (height * width)).softmax(-1)
        weight = (mixture @ self.weight.reshape(self.experts, -1)).view(-1, *self.weight.shape[1:])
        bias = (mixture @ self.bias.view(self.experts, -1)).flatten()
        # The batch runs as one image with a set of groups for each of its images, and stays channels-last.
        joined = x.permute(2, 3, 0, 1).reshape(1, height, width, batch * channels).permute(0, 3, 1, 2)
        y = functional.conv2d(joined, weight, bias, padding=weight.shape[-1] // 2, groups=batch * self.groups)
        y = y.permute(0, 2, 3, 1).reshape(height, width, batch, -1).permute(2, 3, 0, 1)
        # `contiguous` would leave a batch of one with a stride for which torch's CPU BN gives wrong gradients.
        return functional.silu(self.norm(y.clone(memory_format=torch.channels_last)))
