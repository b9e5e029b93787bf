"""Masks from a small network for each instance, whose weights its point predicts (after Tian et al., 2020).

logit = w . ReLU(W (prototypes, u, v, 1)) + b        u, v run from -1 to 1 across the instance's box

`detection.masks.FilterMask` computes the same for a prediction.
"""

from collections.abc import Sequence

import torch
from mmdet.structures import DetDataSample
from torch import Tensor, nn

from crayfish_mm.detection.decoders import DecoderKind
from crayfish_mm.detection.masks import FINE_STRIDE, LEAST_REACH, SEARCH_MARGIN
from crayfish_mm.models.heads.mask import gather_rows
from crayfish_mm.models.heads.points import per_anchor, per_point, prototype_level
from crayfish_mm.models.losses.deferred import build_loss
from crayfish_mm.models.losses.mask import MaskTiles
from crayfish_mm.models.targets import Assignment, Targets
from crayfish_mm.registry import MODELS, Spec

_TILE_LENGTH = 256
_LOSS_MASK = {"type": "WindowMaskLoss", "loss_weight": 7.5, "dice_weight": 2.7}


@MODELS.register_module()
class FilterMaskHead(nn.Module):
    """Its masks have stride 2: each cell of the map of stride 4 gives the prototypes of its four quarters.

    If the neck has no such map, each cell of the map of stride 8 gives those of its sixteen parts.

    Args:
        hidden: The width of an instance's network.
        slots: How many of an object's points learn its mask in a step. The better ones are drawn more often.
        jitter: The deviation of the noise on each side of the true box in training, as a share of its size. It keeps
            a mask from relying on the predicted box being exact.
    """

    decoder_kind: DecoderKind = "filters"

    def __init__(
        self,
        in_channels: Sequence[int],
        strides: Sequence[int],
        point_strides: Sequence[int],
        anchors_per_cell: int | None,
        loss_mask: Spec = _LOSS_MASK,
        prototypes: int = 8,
        hidden: int = 8,
        slots: int = 4,
        jitter: float = 0.08,
    ) -> None:
        super().__init__()
        self.source, self.levels = prototype_level(strides), [list(strides).index(each) for each in point_strides]
        self.enlargement, self.anchors_per_cell = strides[self.source] // FINE_STRIDE, anchors_per_cell
        self.loss_mask = build_loss(loss_mask)
        self.hidden, self.slots, self.jitter = hidden, slots, jitter
        # At the start, every point predicts nearly the same random network, and a cell's parts have equal prototypes.
        start = (torch.randn(hidden * (prototypes + 4) + 1) * hidden**-0.5).repeat(anchors_per_cell or 1)
        self.filters = nn.ModuleList()
        for level in self.levels:
            layer = nn.Conv2d(in_channels[level], len(start), 1)
            layer.weight, layer.bias = nn.Parameter(0.3 * layer.weight), nn.Parameter(start.clone())
            self.filters.append(layer)
        parts = self.enlargement**2
        self.quarters = nn.Conv2d(in_channels[self.source], parts * prototypes, 1)
        self.quarters.weight = nn.Parameter(self.quarters.weight[:prototypes].repeat(parts, 1, 1, 1))
        self.quarters.bias = nn.Parameter(torch.zeros(parts * prototypes))

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Filters (batch, points, m) and prototypes (batch, height / 2, width / 2, k)."""
        batch, _, rows, columns = maps[self.source].shape
        times, k = self.enlargement, self.quarters.out_channels // self.enlargement**2
        # A pixel shuffle, written so that the channels stay last in memory.
        strips = self.quarters(maps[self.source]).permute(0, 2, 3, 1).reshape(-1, columns, times, times * k)
        filters = per_anchor(per_point(self.filters, [maps[level] for level in self.levels]), self.anchors_per_cell)
        return filters, strips.transpose(1, 2).reshape(batch, times * rows, times * columns, k)

    def loss(
        self, filters: Tensor, prototypes: Tensor, assigned: Assignment, samples: Sequence[DetDataSample]
    ) -> dict[str, Tensor]:
        _, rows, columns, k = prototypes.shape
        tiles = MaskTiles.of(samples, rows, columns, prototypes.device, SEARCH_MARGIN, _TILE_LENGTH)
        chances = torch.rand_like(assigned.quality) * (assigned.quality + 0.05) * assigned.positive
        drawn = chances.topk(min(self.slots, chances.shape[1])).indices

        corners = Targets.of(samples, prototypes.device).boxes.unflatten(1, (2, 2)) / FINE_STRIDE
        corners = corners + self.jitter * torch.randn_like(corners) * corners.diff(dim=1)
        centres, reach = corners.mean(1), (corners[:, 1] - corners[:, 0]).div(2).clamp(min=LEAST_REACH)
        cells = torch.stack([tiles.cells % columns, tiles.cells // columns % rows], 1) + 0.5
        positions = (cells - centres[tiles.objects, :, None]) / reach[tiles.objects, :, None]

        # Each tile runs all its object's slots at once: (tiles, slots * hidden, cells).
        chosen = filters.flatten(0, 1).index_select(0, assigned.points.gather(1, drawn).flatten())
        weights = gather_rows(chosen.view(len(drawn), drawn.shape[1] * filters.shape[2]), tiles.objects)
        sizes = [self.hidden * (k + 3), self.hidden, 1]
        first, second, bias = weights.unflatten(1, (drawn.shape[1], -1)).split(sizes, 2)
        prototype_weights, position_weights, offsets = (
            first.unflatten(2, (self.hidden, k + 3)).flatten(1, 2).split([k, 2, 1], 2)
        )
        features = gather_rows(prototypes.flatten(0, 2), tiles.cells)
        hidden = torch.baddbmm(offsets, position_weights, positions).baddbmm_(prototype_weights, features.mT).relu_()
        logits = (second[:, :, None] @ hidden.unflatten(1, (-1, self.hidden)))[:, :, 0] + bias
        return {"loss_mask": self.loss_mask(logits, tiles, assigned.positive.gather(1, drawn))}
