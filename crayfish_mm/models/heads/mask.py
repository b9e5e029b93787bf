"""Masks as mixtures of shared prototypes (Bolya et al., 2019)."""

from collections.abc import Sequence

import torch
from mmdet.structures import DetDataSample
from torch import Tensor, nn
from torch.nn import functional

from crayfish_mm.detection.decoders import DecoderKind
from crayfish_mm.detection.masks import MASK_STRIDE
from crayfish_mm.models.contracts import PairingError
from crayfish_mm.models.heads.points import per_anchor, per_point, prototype_level
from crayfish_mm.models.layers.conv import Conv
from crayfish_mm.models.layers.upsample import Nearest
from crayfish_mm.models.losses.deferred import build_loss
from crayfish_mm.models.losses.mask import MaskTiles
from crayfish_mm.models.scale import Scale
from crayfish_mm.models.targets import Assignment
from crayfish_mm.registry import MODELS, Spec

_LOSS_MASK = {"type": "WindowMaskLoss", "loss_weight": 7.5}


@MODELS.register_module()
class ProtoMaskHead(nn.Module):
    """The mask head of YOLOv8 and later. Its prototypes have stride 4, so a map of stride 8 is enlarged for them."""

    decoder_kind: DecoderKind = "prototypes"

    def __init__(
        self,
        in_channels: Sequence[int],
        strides: Sequence[int],
        point_strides: Sequence[int],
        anchors_per_cell: int | None,
        scale: Scale,
        loss_mask: Spec = _LOSS_MASK,
        prototypes: int = 32,
    ) -> None:
        super().__init__()
        self.loss_mask, self.anchors_per_cell = build_loss(loss_mask), anchors_per_cell
        self.source, self.levels = prototype_level(strides), [list(strides).index(each) for each in point_strides]
        hidden, width = max(prototypes, in_channels[0] // 4), scale.channels(256)
        per_cell = prototypes * (anchors_per_cell or 1)
        self.coefficients = nn.ModuleList(
            nn.Sequential(Conv(in_channels[level], hidden, 3), Conv(hidden, hidden, 3), nn.Conv2d(hidden, per_cell, 1))
            for level in self.levels
        )
        self.prototypes = _prototype_branch(in_channels[self.source], strides[self.source], width, prototypes, True)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Coefficients (batch, points, k) and prototypes (batch, height / 4, width / 4, k)."""
        coefficients = per_point(self.coefficients, [maps[level] for level in self.levels])
        return per_anchor(coefficients, self.anchors_per_cell), self.prototypes(maps[self.source]).permute(0, 2, 3, 1)

    def loss(
        self, coefficients: Tensor, prototypes: Tensor, assigned: Assignment, samples: Sequence[DetDataSample]
    ) -> dict[str, Tensor]:
        return {
            "loss_mask": self.loss_mask(*_mask_logits(coefficients, prototypes, assigned, samples), assigned.positive)
        }


@MODELS.register_module()
class AnchorMaskHead(nn.Module):
    """YOLOv5's form, for an `AnchorBoxHead`: one 1x1 convolution gives every anchor's coefficients."""

    decoder_kind: DecoderKind = "prototypes"

    def __init__(
        self,
        in_channels: Sequence[int],
        strides: Sequence[int],
        point_strides: Sequence[int],
        anchors_per_cell: int | None,
        scale: Scale,
        loss_weight: float = 0.05,
        prototypes: int = 32,
    ) -> None:
        super().__init__()
        if not anchors_per_cell:
            reason = "its loss needs a box head with anchors; use ProtoMaskHead or FilterMaskHead"
            raise PairingError("box_head", reason)
        self.anchors_per_cell, self.loss_weight = anchors_per_cell, loss_weight
        self.source, self.levels = prototype_level(strides), [list(strides).index(each) for each in point_strides]
        self.coefficients = nn.ModuleList(
            nn.Conv2d(in_channels[level], anchors_per_cell * prototypes, 1) for level in self.levels
        )
        width = scale.channels(256)
        self.prototypes = _prototype_branch(in_channels[self.source], strides[self.source], width, prototypes, False)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        coefficients = per_point(self.coefficients, [maps[level] for level in self.levels])
        return per_anchor(coefficients, self.anchors_per_cell), self.prototypes(maps[self.source]).permute(0, 2, 3, 1)

    def loss(
        self, coefficients: Tensor, prototypes: Tensor, assigned: Assignment, samples: Sequence[DetDataSample]
    ) -> dict[str, Tensor]:
        """Cross-entropy in the window, averaged over a level of an image, summed over levels, averaged over images."""
        logits, tiles = _mask_logits(coefficients, prototypes, assigned, samples)
        batch, count = coefficients.shape[:2]
        images = assigned.points[:, 0] // count
        outlined = torch.zeros_like(assigned.positive).index_fill(0, tiles.objects, True)
        learning = (assigned.positive & outlined).float().unflatten(1, (len(self.coefficients), -1))
        totals = learning.new_zeros(batch, learning.shape[1]).index_add(0, images, learning.sum(-1))
        share = (learning / totals[images, :, None].clamp(min=1)).flatten(1)
        weight = share[tiles.objects, :, None] * tiles.weight[:, None]
        coverage = tiles.coverage[:, None].expand_as(logits)
        loss = functional.binary_cross_entropy_with_logits(logits, coverage, weight, reduction="sum")
        return {"loss_mask": self.loss_weight * loss / batch}


def _prototype_branch(in_channels: int, stride: int, width: int, prototypes: int, learn_upsampling: bool) -> nn.Module:
    branch = nn.Sequential(Conv(in_channels, width, 3))
    if stride == MASK_STRIDE:
        branch.append(nn.Identity())
    else:
        branch.append(nn.ConvTranspose2d(width, width, 2, stride=2) if learn_upsampling else Nearest())
    return branch.extend([Conv(width, width, 3), Conv(width, prototypes)])


def _mask_logits(
    coefficients: Tensor, prototypes: Tensor, assigned: Assignment, samples: Sequence[DetDataSample]
) -> tuple[Tensor, MaskTiles]:
    """The logits (tiles, slots, length) that each of an object's points gives near the object, and their tiles."""
    tiles = MaskTiles.of(samples, prototypes.shape[1], prototypes.shape[2], prototypes.device)
    cells = gather_rows(prototypes.flatten(0, 2), tiles.cells)
    mixtures = gather_rows(coefficients.flatten(0, 1), assigned.points[tiles.objects])
    return torch.bmm(mixtures, cells.transpose(1, 2)), tiles


def gather_rows(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` in float32, by the gather with the quickest backward pass."""
    return table.float().index_select(0, index.flatten()).view(*index.shape, table.shape[1])
