"""Multi-scale deformable attention (Zhu et al., 2021): each head reads a few points of every level, near a box.

y = W_out concat_heads sum_(level, point) softmax(A) V_level((cx, cy) + offset (w, h) / (2 points))
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from crayfish_mm.models.layers.transformer import xavier_linear


class DeformableAttention(nn.Module):
    def __init__(self, width: int, heads: int, levels: int, points: int) -> None:
        super().__init__()
        self.heads, self.points = heads, points
        self.value, self.output = xavier_linear(width, width), xavier_linear(width, width)
        samples = heads * levels * points
        self.offsets, self.weights = nn.Linear(width, 2 * samples), nn.Linear(width, samples)
        for parameter in (self.offsets.weight, self.weights.weight, self.weights.bias):
            nn.init.zeros_(parameter)
        # Each head starts on a ray of its own, with its points spread evenly from the centre to the box's edge.
        angles = torch.arange(heads) * (2 * math.pi / heads)
        rays = functional.normalize(torch.stack([angles.cos(), angles.sin()], -1), math.inf, -1)
        start = rays[:, None, None] * torch.arange(1, points + 1)[:, None]
        self.offsets.bias = nn.Parameter(start.repeat(1, levels, 1, 1).flatten())

    def forward(self, queries: Tensor, boxes: Tensor, memory: Tensor, shapes: Sequence[Sequence[int]]) -> Tensor:
        """Gives (batch, queries, width).

        Args:
            queries: (batch, queries, width).
            boxes: (batch, queries, 4) float32 cx, cy, w, h, as shares of the input.
            memory: (batch, cells, width), the levels one after another.
            shapes: Each level's height and width.
        """
        # Cells and queries are the last axis throughout: grid_sample's gradient comes back that way, and sums over
        # points then run along whole rows. Images and heads share the first axis.
        values = torch.baddbmm(self.value.bias[:, None], self.value.weight.expand(memory.shape[0], -1, -1), memory.mT)
        values = self._by_head(values.float()).split([height * width for height, width in shapes], -1)
        weights = self._by_head(self.weights(queries).float().mT).softmax(1).split(self.points, 1)
        offsets = self.offsets(queries).float().unflatten(-1, (-1, 2)).transpose(1, 2)
        centres, sizes = boxes[:, None].chunk(2, -1)
        grids = self._by_head(2 * centres - 1 + offsets * (sizes / self.points))  # from -1 to 1, not 0 to 1
        first, *rest = (
            functional.grid_sample(value.unflatten(-1, shape), grid, align_corners=False) * weight[:, None]
            for value, shape, grid, weight in zip(values, shapes, grids.split(self.points, 1), weights, strict=True)
        )
        return self.output(sum(rest, first).sum(2).unflatten(0, (-1, self.heads)).flatten(1, 2).mT)

    def _by_head(self, x: Tensor) -> Tensor:
        """(batch, heads * n, ...) as (batch * heads, n, ...)."""
        return x.unflatten(1, (self.heads, -1)).flatten(0, 1).contiguous()
