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

        def by_head(x: Tensor) -> Tensor:
            """(batch, rows, heads * n) as float32 (batch * heads, rows, n), in one copy."""
            x = x.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            return x.to(torch.float32, memory_format=torch.contiguous_format).flatten(0, 1)

        # grid_sample's coordinates run from -1 to 1.
        centres, sizes = boxes[:, :, None].chunk(2, -1)
        offsets = self.offsets(queries).float().unflatten(-1, (-1, 2))
        grids = by_head((2 * centres - 1 + offsets * (sizes / self.points)).flatten(2)).unflatten(-1, (-1, 2))
        weights = by_head(self.weights(queries)).softmax(-1)
        values = by_head(self.value(memory)).split([height * width for height, width in shapes], 1)
        samples = [
            functional.grid_sample(value.unflatten(1, shape).permute(0, 3, 1, 2), grid, align_corners=False)
            for value, shape, grid in zip(values, shapes, grids.split(self.points, 2), strict=True)
        ]
        attended = (torch.cat(samples, -1) * weights[:, None]).sum(-1)
        return self.output(attended.unflatten(0, (-1, self.heads)).flatten(1, 2).transpose(1, 2))
