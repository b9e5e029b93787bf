"""A dense head's points: every cell of every level, fine to coarse and row by row."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def point_levels(in_channels: Sequence[int], strides: Sequence[int]) -> dict[int, int]:
    """The channels by stride of the maps that have points. A finer map would add three times as many."""
    return {stride: channels for stride, channels in zip(strides, in_channels, strict=True) if stride >= 8}


def per_point(branches: nn.ModuleList, maps: Sequence[Tensor]) -> Tensor:
    """Run a branch on each of the coarsest maps, and join the outputs as (batch, points, channels)."""
    outputs = (branch(x) for branch, x in zip(branches, maps[-len(branches) :], strict=True))
    return torch.cat([y.permute(0, 2, 3, 1).flatten(1, 2) for y in outputs], 1)


def point_grid(height: int, width: int, strides: Sequence[int], device: torch.device) -> tuple[Tensor, Tensor]:
    """The (points, 2) cell centres in input pixels, x first, and their (points, 1) strides."""
    levels = []
    for stride in strides:
        ys, xs = (torch.arange(stride / 2, side, stride, device=device) for side in (height, width))
        y, x = torch.meshgrid(ys, xs, indexing="ij")
        levels.append(torch.stack([x, y, torch.full_like(x, stride)], -1).flatten(0, 1))
    grid = torch.cat(levels)
    return grid[:, :2], grid[:, 2:]
