"""The mask loss, computed only in each object's window and for the whole batch at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from mmdet.structures import DetDataSample
from torch import Tensor, nn
from torch.nn import functional

from crayfish_mm.registry import MODELS

_TILE = 64


@dataclass(frozen=True)
class MaskTiles:
    """The cells of every object's window, cut into runs of equal length so that unequal windows batch.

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
    def of(cls, samples: Sequence[DetDataSample], rows: int, columns: int, device: torch.device) -> "MaskTiles":
        instances = [sample.gt_instances for sample in samples]
        images = np.repeat(np.arange(len(samples)), [len(each.labels) for each in instances])
        left, top, width, height = np.concatenate([each.mask_windows for each in instances]).T
        coverage = np.concatenate([np.zeros(0, np.uint8), *(c.ravel() for each in instances for c in each.mask_crops)])
        area = width * height
        tile_counts = -(-area // _TILE)
        objects = np.repeat(np.arange(len(area)), tile_counts)
        first_cell = (np.arange(len(objects)) - (tile_counts.cumsum() - tile_counts)[objects]) * _TILE
        corner = (images * rows + top) * columns + left
        per_tile = np.stack([objects, first_cell, *(x[objects] for x in (area, area.cumsum() - area, width, corner))])

        # Only those few numbers per tile go to the device, where they are spread over the cells.
        owner, first, size, start, span, origin = torch.from_numpy(per_tile).to(device, non_blocking=True)[..., None]
        position = first + torch.arange(_TILE, device=device)
        weight = (position < size) / size
        position = position.minimum(size - 1)
        covered = torch.from_numpy(coverage).to(device, non_blocking=True)[start + position] / 255
        return cls(owner[:, 0], origin + position // span * columns + position % span, covered, weight)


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
            # With squares below, the loss is least when a partly covered cell is predicted as partly covered.
            apart = window_mean((predicted - coverage).square())
            loss = loss + self.dice_weight * apart / (window_mean(predicted.square() + coverage.square()) + 1e-6)
        outlined = torch.zeros_like(positive).index_fill(0, tiles.objects, True)
        return self.loss_weight * (loss * positive).sum() / (positive & outlined).sum().clamp(min=1)
