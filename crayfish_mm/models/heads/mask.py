"""Masks as mixtures of shared prototypes (Bolya et al., 2019)."""

from collections.abc import Sequence

import torch
from mmdet.structures import DetDataSample
from torch import Tensor, nn

from crayfish_mm.models.heads.assigner import Assignment
from crayfish_mm.models.heads.points import per_point
from crayfish_mm.models.layers.conv import Conv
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
        self.prototypes = nn.Sequential(
            Conv(in_channels[0], width, 3),
            nn.ConvTranspose2d(width, width, 2, stride=2),
            Conv(width, width, 3),
            Conv(width, prototypes),
        )

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Coefficients (batch, points, k) and prototypes (batch, height / 4, width / 4, k)."""
        return per_point(self.coefficients, maps), self.prototypes(maps[0]).permute(0, 2, 3, 1)

    def loss(
        self, coefficients: Tensor, prototypes: Tensor, assigned: Assignment, samples: Sequence[DetDataSample]
    ) -> dict[str, Tensor]:
        tiles = MaskTiles.of(samples, prototypes.shape[1], prototypes.shape[2], prototypes.device)
        cells = _rows(prototypes.flatten(0, 2), tiles.cells)
        mixtures = _rows(coefficients.flatten(0, 1), assigned.points[tiles.objects])
        logits = torch.bmm(mixtures, cells.transpose(1, 2))
        return {"loss_mask": self.loss_mask(logits, tiles, assigned.positive)}


def _rows(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` in float32, by the gather with the quickest backward pass."""
    return table.float().index_select(0, index.flatten()).view(*index.shape, table.shape[1])
