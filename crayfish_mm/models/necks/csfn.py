"""SCM-DETR's CSFN (Liu et al., 2026): a channel gate (ECA; Wang et al., 2020), then gates on rows and columns.

CN(F) = F sigmoid(conv1d(mean F))        U = CN(F) + Conv(M)
SN(U)[c, i, j] = Dilated(U)[c, i, j] S_h[c, i] S_w[c, j]
"""

import math

import torch
from torch import Tensor, nn

from crayfish_mm.models.layers.detr_conv import DetrConv
from crayfish_mm.registry import MODELS


class ChannelNetwork(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        kernel = int((math.log2(width) + 1) / 2) | 1  # the nearest odd number
        self.conv = nn.Conv1d(1, 1, kernel, padding=kernel // 2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.conv(x.mean((2, 3))[:, None]).sigmoid()[:, 0, :, None, None]


class SpatialNetwork(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = max(width // 16, 1)
        self.side = DetrConv(width, width)
        self.squeeze = DetrConv(width, hidden, act="ReLU")
        self.row_gate, self.column_gate = (nn.Conv2d(hidden, width, 1, bias=False) for _ in range(2))
        self.dilated = DetrConv(width, width, 3, dilation=2)

    def forward(self, x: Tensor, fused: Tensor) -> Tensor:
        x = x + self.side(fused)
        rows, columns = self.squeeze(torch.cat([x.mean(3), x.mean(2)], 2)[..., None]).split(list(x.shape[2:]), 2)
        return self.dilated(x) * self.row_gate(rows).sigmoid() * self.column_gate(columns).sigmoid().transpose(2, 3)


@MODELS.register_module()
class CSFN(nn.Module):
    """Merges an encoder's map with MSDM's, of the same shape. `spatial=False` is the ablation with CN alone."""

    def __init__(self, width: int, spatial: bool = True) -> None:
        super().__init__()
        self.channel = ChannelNetwork(width)
        self.spatial = SpatialNetwork(width) if spatial else None

    def forward(self, x: Tensor, fused: Tensor) -> Tensor:
        return (self.spatial or torch.add)(self.channel(x), fused)
