"""The mask loss, computed only in each object's window and for the whole batch at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from mmdet.structures import DetDataSample
from torch import Tensor, nn
from torch.nn import functional

from crayfish_mm.registry import MODELS


@dataclass(frozen=True)
class MaskTiles:
    """The cells on which the mask loss is computed.

    An object's window is its box and one cell around it. Windows differ in size, so each is flattened and cut into
    tiles of one length, and the tiles of all objects are stacked in one tensor.

    Attributes:
        objects: (tiles,) the object that each tile belongs to.
        cells: (tiles, length) indices into the batch's prototype cells, flattened over images.
        coverage: (tiles, length) the share of each cell that the object covers.
        weight: (tiles, length) 1 / the window's area, and 0 where a tile runs past its window.
    """

    objects: Tensor
    cells: Tensor
    coverage: Tensor
    weight: Tensor

    @classmethod
    def of(
        cls,
        samples: Sequence[DetDataSample],
        rows: int,
        columns: int,
        device: torch.device,
        margin: float = 0.0,
        length: int = 64,
    ) -> "MaskTiles":
        """`margin` widens each labelled window on every side, by that share of its width or height."""
        instances = [sample.gt_instances for sample in samples]
        images = np.repeat(np.arange(len(samples)), [len(each.labels) for each in instances])
        windows = np.concatenate([each.mask_windows for each in instances])
        coverage = np.concatenate([np.zeros(0, np.uint8), *(c.ravel() for each in instances for c in each.mask_crops)])
        corner, sides = windows[:, :2], windows[:, 2:]
        added = (sides * margin).round().astype(int)
        before = np.minimum(added, corner)
        wider = before + np.minimum(sides + added, (columns, rows) - corner)
        area, labelled = wider.prod(1), sides.prod(1)
        tile_counts = -(-area // length)
        objects = np.repeat(np.arange(len(area)), tile_counts)
        first_cell = (np.arange(len(objects)) - (tile_counts.cumsum() - tile_counts)[objects]) * length
        left, top = (corner - before).T
        per_object = (area, wider[:, 0], (images * rows + top) * columns + left, labelled.cumsum() - labelled)
        per_tile = np.stack([objects, first_cell, *(x[objects] for x in (*per_object, *before.T, *sides.T))])

        # Only those few numbers per tile go to the device, where they are spread over the cells.
        on_device = torch.from_numpy(per_tile).to(device, non_blocking=True)[..., None]
        owner, first, size, span, origin, start, x_margin, y_margin, width, height = on_device
        position = first + torch.arange(length, device=device)
        weight = (position < size) / size
        position = position.minimum(size - 1)
        row = position // span
        column = position - row * span
        x, y = column - x_margin, row - y_margin
        within = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        covered = torch.from_numpy(coverage).to(device, non_blocking=True)[(start + y * width + x) * within] * within
        return cls(owner[:, 0], origin + row * columns + column, covered / 255, weight)


@MODELS.register_module()
class WindowMaskLoss(nn.Module):
    """Mean cross-entropy in the object's window, plus `dice_weight` times the Dice loss, averaged over positives."""

    def __init__(self, loss_weight: float = 1.0, dice_weight: float = 0.0) -> None:
        super().__init__()
        self.loss_weight, self.dice_weight = loss_weight, dice_weight

    def forward(self, logits: Tensor, tiles: MaskTiles, positive: Tensor) -> Tensor:
        """Takes `logits` (tiles, slots, length) and which of the (objects, slots) are `positive`."""
        coverage = tiles.coverage[:, None].expand_as(logits)

        def window_mean(values: Tensor) -> Tensor:
            per_tile = (values * tiles.weight[:, None]).sum(-1)
            return logits.new_zeros(positive.shape).index_add(0, tiles.objects, per_tile)

        loss = window_mean(functional.binary_cross_entropy_with_logits(logits, coverage, reduction="none"))
        if self.dice_weight:
            predicted = logits.sigmoid()
            # Dice with squares in its denominator, which is least when each cell's coverage is predicted exactly.
            squared_error = window_mean((predicted - coverage).square())
            loss = loss + self.dice_weight * squared_error / (
                window_mean(predicted.square() + coverage.square()) + 1e-6
            )
        outlined = torch.zeros_like(positive).index_fill(0, tiles.objects, True)
        return self.loss_weight * (loss * positive).sum() / (positive & outlined).sum().clamp(min=1)
