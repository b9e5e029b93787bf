"""A dense head's points: every cell of every level, fine to coarse and row by row."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from crayfish_mm.models.contracts import PairingError


def point_levels(in_channels: Sequence[int], strides: Sequence[int]) -> dict[int, int]:
    """The channels by stride of the maps of stride 8 and more. A map of stride 4 would quadruple the points."""
    if max(strides) < 8:
        raise PairingError("neck", f"it needs a map of stride 8 or more, but the neck gives {list(strides)}")
    return {stride: channels for stride, channels in zip(strides, in_channels, strict=True) if stride >= 8}


def prototype_level(strides: Sequence[int]) -> int:
    """Which of the neck's maps a mask head draws its prototypes from: that of stride 4 or, without one, of stride 8."""
    for stride in (4, 8):
        if stride in strides:
            return list(strides).index(stride)
    raise PairingError("neck", f"it needs a map of stride 4 or 8, but the neck gives {list(strides)}")


def per_anchor(values: Tensor, anchors_per_cell: int | None) -> Tensor:
    """From (batch, cells, anchors * channels) to (batch, points, channels), with a cell's anchors side by side."""
    return values.unflatten(-1, (anchors_per_cell, -1)).flatten(1, 2) if anchors_per_cell else values


def per_point(branches: nn.ModuleList, maps: Sequence[Tensor]) -> Tensor:
    """Run a branch on each of the coarsest maps, and join the outputs as (batch, points, channels)."""
    outputs = (branch(x) for branch, x in zip(branches, maps[-len(branches) :], strict=True))
    return torch.cat([y.permute(0, 2, 3, 1).flatten(1, 2) for y in outputs], 1)


def point_grid(height: int, width: int, strides: Sequence[int], device: torch.device) -> tuple[Tensor, Tensor]:
    """The (points, 2) cell centres in input pixels, x first, and their (points, 1) strides."""
    levels = []
    for stride in strides:
        ys, xs = (torch.arange(0, side, stride, device=device) + stride / 2 for side in (height, width))
        y, x = torch.meshgrid(ys, xs, indexing="ij")
        levels.append(torch.stack([x, y, torch.full_like(x, stride)], -1).flatten(0, 1))
    grid = torch.cat(levels)
    return grid[:, :2], grid[:, 2:]
