"""Masks as mixtures of shared prototypes (Bolya et al., 2019)."""

from collections.abc import Sequence

import torch
from mmdet.structures import DetDataSample
from torch import Tensor, nn
from torch.nn import functional

from crayfish_mm.models.heads.assigner import Assignment
from crayfish_mm.models.heads.points import per_point
from crayfish_mm.models.layers.conv import Conv
from crayfish_mm.models.layers.upsample import Nearest
from crayfish_mm.models.losses.mask import MaskTiles
from crayfish_mm.models.scale import Scale
from crayfish_mm.registry import MODELS, Spec, build


@MODELS.register_module()
class ProtoMaskHead(nn.Module):
    """The prototypes come from the finest map, of stride 8, and have stride 4."""

    def __init__(self, in_channels: Sequence[int], scale: Scale, loss_mask: Spec, prototypes: int = 32) -> None:
        super().__init__()
        self.loss_mask = build(MODELS, loss_mask)
        hidden, width = max(prototypes, in_channels[0] // 4), scale.channels(256)
        self.coefficients = nn.ModuleList(
            nn.Sequential(Conv(channels, hidden, 3), Conv(hidden, hidden, 3), nn.Conv2d(hidden, prototypes, 1))
            for channels in in_channels
        )
        self.prototypes = _prototype_branch(in_channels[0], width, prototypes, learn_upsampling=True)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Coefficients (batch, points, k) and prototypes (batch, height / 4, width / 4, k)."""
        return per_point(self.coefficients, maps), self.prototypes(maps[0]).permute(0, 2, 3, 1)

    def loss(
        self, coefficients: Tensor, prototypes: Tensor, assigned: Assignment, samples: Sequence[DetDataSample]
    ) -> dict[str, Tensor]:
        return {"loss_mask": self.loss_mask(*_mix(coefficients, prototypes, assigned, samples), assigned.positive)}


@MODELS.register_module()
class AnchorMaskHead(nn.Module):
    """YOLOv5's form, for an `AnchorBoxHead`: one 1x1 convolution gives every anchor's coefficients."""

    def __init__(
        self,
        in_channels: Sequence[int],
        scale: Scale,
        anchors_per_cell: int,
        loss_weight: float = 0.05,
        prototypes: int = 32,
    ) -> None:
        super().__init__()
        self.anchors_per_cell, self.loss_weight = anchors_per_cell, loss_weight
        self.coefficients = nn.ModuleList(nn.Conv2d(width, anchors_per_cell * prototypes, 1) for width in in_channels)
        self.prototypes = _prototype_branch(in_channels[0], scale.channels(256), prototypes, learn_upsampling=False)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        coefficients = per_point(self.coefficients, maps).unflatten(-1, (self.anchors_per_cell, -1)).flatten(1, 2)
        return coefficients, self.prototypes(maps[0]).permute(0, 2, 3, 1)

    def loss(
        self, coefficients: Tensor, prototypes: Tensor, assigned: Assignment, samples: Sequence[DetDataSample]
    ) -> dict[str, Tensor]:
        """Cross-entropy in the window, averaged over a level of an image, summed over levels, averaged over images."""
        logits, tiles = _mix(coefficients, prototypes, assigned, samples)
        batch, count = coefficients.shape[:2]
        images = assigned.points[:, 0] // count
        outlined = torch.zeros_like(assigned.positive).index_fill(0, tiles.objects, True)
        taught = (assigned.positive & outlined).float().unflatten(1, (len(self.coefficients), -1))
        totals = taught.new_zeros(batch, taught.shape[1]).index_add(0, images, taught.sum(-1))
        share = (taught / totals[images, :, None].clamp(min=1)).flatten(1)
        weight = share[tiles.objects, :, None] * tiles.weight[:, None]
        coverage = tiles.coverage[:, None].expand_as(logits)
        loss = functional.binary_cross_entropy_with_logits(logits, coverage, weight, reduction="sum")
        return {"loss_mask": self.loss_weight * loss / batch}


def _prototype_branch(in_channels: int, width: int, prototypes: int, learn_upsampling: bool) -> nn.Module:
    return nn.Sequential(
        Conv(in_channels, width, 3),
        nn.ConvTranspose2d(width, width, 2, stride=2) if learn_upsampling else Nearest(),
        Conv(width, width, 3),
        Conv(width, prototypes),
    )


def _mix(
    coefficients: Tensor, prototypes: Tensor, assigned: Assignment, samples: Sequence[DetDataSample]
) -> tuple[Tensor, MaskTiles]:
    """The mask logits (tiles, slots, length) of every slot in its object's window, and those tiles."""
    tiles = MaskTiles.of(samples, prototypes.shape[1], prototypes.shape[2], prototypes.device)
    cells = gather_rows(prototypes.flatten(0, 2), tiles.cells)
    mixtures = gather_rows(coefficients.flatten(0, 1), assigned.points[tiles.objects])
    return torch.bmm(mixtures, cells.transpose(1, 2)), tiles


def gather_rows(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` in float32, by the gather with the quickest backward pass."""
    return table.float().index_select(0, index.flatten()).view(*index.shape, table.shape[1])
