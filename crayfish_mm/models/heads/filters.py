"""Masks from a small network for each instance, whose weights its point predicts (after Tian et al., 2020).

logit = w . ReLU(W (prototypes, u, v, 1)) + b        u, v run from -1 to 1 across the instance's box

`runtime.masks.FilterMask` computes the same for a prediction.
"""

from collections.abc import Sequence

import torch
from mmdet.structures import DetDataSample
from torch import Tensor, nn

from crayfish_mm.detection.masks import FINE_STRIDE, LEAST_REACH, SEARCH_MARGIN
from crayfish_mm.models.heads.assigner import Assignment
from crayfish_mm.models.heads.mask import gather_rows
from crayfish_mm.models.heads.points import per_point, point_levels
from crayfish_mm.models.losses.mask import MaskTiles
from crayfish_mm.models.targets import Targets
from crayfish_mm.registry import MODELS, Spec, build

_TILE = 256


@MODELS.register_module()
class FilterMaskHead(nn.Module):
    """Each cell of the map of stride 4 gives the prototypes of its four quarters, so masks have stride 2.

    Args:
        hidden: The width of an instance's network.
        slots: How many of an object's points learn its mask in a step. The better ones are drawn more often.
        jitter: The deviation of the noise on each side of the true box in training, as a share of its size. It keeps
            a mask from relying on the predicted box being exact.
    """

    stride = FINE_STRIDE
    point_output = "filters"

    def __init__(
        self,
        in_channels: Sequence[int],
        strides: Sequence[int],
        loss_mask: Spec,
        prototypes: int = 8,
        hidden: int = 8,
        slots: int = 4,
        jitter: float = 0.08,
    ) -> None:
        super().__init__()
        if strides[0] != 2 * FINE_STRIDE:
            raise ValueError(f"the neck must give a map of stride {2 * FINE_STRIDE}, as LeanFPN does")
        self.loss_mask = build(MODELS, loss_mask)
        self.hidden, self.slots, self.jitter = hidden, slots, jitter
        # Every point starts near one random network, and the four quarters start alike.
        start = torch.randn(hidden * (prototypes + 4) + 1) * hidden**-0.5
        self.filters = nn.ModuleList()
        for channels in point_levels(in_channels, strides).values():
            layer = nn.Conv2d(channels, len(start), 1)
            layer.weight, layer.bias = nn.Parameter(0.3 * layer.weight), nn.Parameter(start.clone())
            self.filters.append(layer)
        self.quarters = nn.Conv2d(in_channels[0], 4 * prototypes, 1)
        self.quarters.weight = nn.Parameter(self.quarters.weight[:prototypes].repeat(4, 1, 1, 1))
        self.quarters.bias = nn.Parameter(torch.zeros(4 * prototypes))

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Filters (batch, points, m) and prototypes (batch, height / 2, width / 2, k)."""
        batch, _, rows, columns = maps[0].shape
        k = self.quarters.out_channels // 4
        halves = self.quarters(maps[0]).permute(0, 2, 3, 1).reshape(-1, columns, 2, 2 * k)
        return per_point(self.filters, maps), halves.transpose(1, 2).reshape(batch, 2 * rows, 2 * columns, k)

    def loss(
        self, filters: Tensor, prototypes: Tensor, assigned: Assignment, samples: Sequence[DetDataSample]
    ) -> dict[str, Tensor]:
        _, rows, columns, k = prototypes.shape
        tiles = MaskTiles.of(samples, rows, columns, prototypes.device, SEARCH_MARGIN, _TILE)
        chances = torch.rand_like(assigned.quality) * (assigned.quality + 0.05) * assigned.positive
        drawn = chances.topk(min(self.slots, chances.shape[1])).indices

        corners = Targets.of(samples, prototypes.device).boxes.unflatten(1, (2, 2)) / FINE_STRIDE
        corners = corners + self.jitter * torch.randn_like(corners) * corners.diff(dim=1)
        centres, reach = corners.mean(1), (corners[:, 1] - corners[:, 0]).div(2).clamp(min=LEAST_REACH)
        cells = torch.stack([tiles.cells % columns, tiles.cells // columns % rows], 1) + 0.5
        places = (cells - centres[tiles.objects, :, None]) / reach[tiles.objects, :, None]

        # Each tile runs all its object's slots at once: (tiles, slots * hidden, cells).
        chosen = filters.flatten(0, 1).index_select(0, assigned.points.gather(1, drawn).flatten())
        weights = gather_rows(chosen.view(len(drawn), drawn.shape[1] * filters.shape[2]), tiles.objects)
        sizes = [self.hidden * (k + 3), self.hidden, 1]
        first, second, bias = weights.unflatten(1, (drawn.shape[1], -1)).split(sizes, 2)
        mixing, placing, offsets = first.unflatten(2, (self.hidden, k + 3)).flatten(1, 2).split([k, 2, 1], 2)
        features = gather_rows(prototypes.flatten(0, 2), tiles.cells)
        hidden = torch.baddbmm(offsets, placing, places).baddbmm_(mixing, features.mT).relu_()
        logits = (second[:, :, None] @ hidden.unflatten(1, (-1, self.hidden)))[:, :, 0] + bias
        return {"loss_mask": self.loss_mask(logits, tiles, assigned.positive.gather(1, drawn))}
