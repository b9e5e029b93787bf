"""The anchor-based head of YOLOv5 (Jocher, 2020), which YOLOv7 shares.

centre = (2 sigmoid(t_xy) - 0.5 + cell) stride        size = (2 sigmoid(t_wh))^2 anchor        score = objectness class

Its points are every anchor of every cell: fine to coarse, row by row, and a cell's anchors together.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from crayfish_mm.models.boxes import complete_iou
from crayfish_mm.models.contracts import PairingError
from crayfish_mm.models.heads.points import per_anchor, per_point, point_grid
from crayfish_mm.models.targets import Assignment, Targets
from crayfish_mm.registry import MODELS

_MAX_RATIO = 4  # A box can be at most this many times as large as its anchor, since (2 sigmoid)^2 is below 4.
_USUAL_STRIDES = [8, 16, 32]
_COCO_ANCHORS = (
    ((10, 13), (16, 30), (33, 23)),
    ((30, 61), (62, 45), (59, 119)),
    ((116, 90), (156, 198), (373, 326)),
)


class _Level(nn.Module):
    """For each anchor, four box offsets, objectness and the classes, by one 1x1 convolution.

    Its weights are kept in parts so that each anchor's classes are a tensor with a row per class, which is what lets
    fine-tuning match classes by name.
    """

    def __init__(self, channels: int, stride: int, anchors: int, num_classes: int) -> None:
        super().__init__()
        self.parts = nn.ModuleList()
        for _ in range(anchors):
            place, classes = nn.Conv2d(channels, 5, 1), nn.Conv2d(channels, num_classes, 1)
            place.get_parameter("bias").data[4] += math.log(8 / (640 / stride) ** 2)
            classes.get_parameter("bias").data += math.log(0.6 / (num_classes - 0.99999))
            self.parts.extend([place, classes])

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = (torch.cat([getattr(part, name) for part in self.parts]) for name in ("weight", "bias"))
        return functional.conv2d(x, weight, bias)


@MODELS.register_module()
class AnchorBoxHead(nn.Module):
    """Each loss is a mean within a level, summed over the levels.

    Args:
        anchors: For each level, the width and height of its anchors in input pixels. The levels are all of the
            neck's maps or, if the neck has more than three and three are listed, those of strides 8, 16 and 32.
        cls_weight: For 80 classes; it is scaled in proportion to their number.
        obj_weights: For each level.
    """

    anchors: Tensor
    level_strides: Tensor

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        strides: Sequence[int],
        anchors: Sequence[Sequence[Sequence[float]]] = _COCO_ANCHORS,
        box_weight: float = 0.05,
        cls_weight: float = 0.5,
        obj_weights: Sequence[float] = (4.0, 1.0, 0.4),
    ) -> None:
        super().__init__()
        sizes = torch.tensor(anchors, dtype=torch.float32)
        if sizes.ndim != 3 or sizes.shape[2] != 2 or not (sizes > 0).all():
            raise ValueError("anchors must list (width, height) pairs above 0 for each level")
        self.reads = list(range(len(strides)))
        if len(sizes) == len(_USUAL_STRIDES) and set(_USUAL_STRIDES) <= set(strides):
            self.reads = [list(strides).index(stride) for stride in _USUAL_STRIDES]
        if len(sizes) != len(self.reads):
            reason = f"it needs anchors for each of {len(strides)} levels, of strides {list(strides)}, not {len(sizes)}"
            raise PairingError("neck", reason)
        in_channels, strides = ([values[level] for level in self.reads] for values in (in_channels, strides))
        if len(obj_weights) != len(strides):
            raise ValueError(f"obj_weights must have a value for each of {len(strides)} levels")
        self.strides, self.anchors_per_cell = strides, sizes.shape[1]
        self.box_weight, self.cls_weight, self.obj_weights = box_weight, cls_weight * num_classes / 80, obj_weights
        self.register_buffer("anchors", sizes, persistent=False)
        self.register_buffer("level_strides", torch.tensor(strides), persistent=False)
        self.levels = nn.ModuleList(
            _Level(channels, stride, self.anchors_per_cell, num_classes)
            for channels, stride in zip(in_channels, strides, strict=True)
        )

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Logits of objectness and the classes (batch, points, 1 + classes), and box offsets (batch, points, 4)."""
        outputs = per_anchor(per_point(self.levels, [maps[level] for level in self.reads]), self.anchors_per_cell)
        return outputs[..., 4:].contiguous(), outputs[..., :4].contiguous()

    def scores(self, logits: Tensor) -> Tensor:
        probabilities = logits.float().sigmoid()
        return probabilities[..., :1] * probabilities[..., 1:]

    def boxes(self, offsets: Tensor, input_shape: Sequence[int]) -> Tensor:
        """(batch, points, 4) xyxy in input pixels."""
        return _decode(offsets, self._priors(input_shape))

    def assign(self, input_shape: Sequence[int], targets: Targets) -> tuple[Tensor, Tensor]:
        """Each object's points within its image, and which are positive; both are (objects, levels, slots).

        An object takes the anchors within a factor of 4 of it on both sides, in the cell of its centre and in the two
        neighbours nearest to that centre. Objects may share a point.
        """
        low, high = targets.boxes[:, None, :2], targets.boxes[:, None, 2:]
        ratios = (high - low)[:, :, None] / self.anchors
        fits = torch.maximum(ratios, 1 / ratios).amax(-1) < _MAX_RATIO

        grid = torch.stack(
            [(side + self.level_strides - 1) // self.level_strides for side in reversed(input_shape)], -1
        )
        centre = (low + high) / 2 / self.level_strides[:, None]
        own = centre.long().clamp(min=0).minimum(grid - 1)
        towards = (centre - own - 0.5).sign().long()
        beside = towards[:, :, None] * torch.eye(2, dtype=torch.long, device=own.device)
        cells = torch.cat([own[:, :, None], own[:, :, None] + beside], 2)
        exists = ((cells >= 0) & (cells < grid[:, None])).all(-1)
        exists[..., 1:] &= towards != 0

        counts = grid[:, 0] * grid[:, 1]
        flat = ((counts.cumsum(0) - counts)[:, None] + cells[..., 1] * grid[:, :1] + cells[..., 0]) * exists
        points = flat[..., None] * self.anchors_per_cell + torch.arange(self.anchors_per_cell, device=own.device)
        return points.flatten(2), (exists[..., None] & fits[:, :, None]).flatten(2)

    def loss(
        self, logits: Tensor, offsets: Tensor, input_shape: Sequence[int], targets: Targets
    ) -> tuple[dict[str, Tensor], Assignment]:
        logits = logits.float()
        batch, count, channels = logits.shape
        in_image, positive = self.assign(input_shape, targets)
        points = (in_image + targets.images[:, None, None] * count).flatten()
        share = positive / positive.sum((0, 2), keepdim=True).clamp(min=1)

        chosen = offsets.flatten(0, 1).index_select(0, points).view(*positive.shape, 4)
        overlap = complete_iou(_decode(chosen, self._priors(input_shape)[in_image]), targets.boxes[:, None, None])
        quality = overlap.detach().clamp(min=0) * positive

        classes = logits.flatten(0, 1).index_select(0, points).view(*positive.shape, channels)[..., 1:]
        is_label = targets.labels[:, None, None, None] == torch.arange(channels - 1, device=logits.device)
        class_loss = functional.binary_cross_entropy_with_logits(
            classes, is_label.float().expand_as(classes), reduction="none"
        )

        wanted = logits.new_zeros(batch * count).scatter_reduce(0, points, quality.flatten(), "amax")
        objectness_loss = functional.binary_cross_entropy_with_logits(
            logits[..., 0], wanted.view(batch, -1), reduction="none"
        )
        by_level = objectness_loss.split([cells * self.anchors_per_cell for cells in self._cell_counts(input_shape)], 1)
        losses = {
            "loss_cls": self.cls_weight * (class_loss.mean(-1) * share).sum(),
            "loss_box": self.box_weight * ((1 - overlap) * share).sum(),
            "loss_obj": torch.stack([w * x.mean() for w, x in zip(self.obj_weights, by_level, strict=True)]).sum(),
        }
        return losses, Assignment(points.view_as(positive).flatten(1), positive.flatten(1), quality.flatten(1))

    def _cell_counts(self, input_shape: Sequence[int]) -> list[int]:
        height, width = input_shape
        return [((height + stride - 1) // stride) * ((width + stride - 1) // stride) for stride in self.strides]

    def _priors(self, input_shape: Sequence[int]) -> Tensor:
        """(points, 5): the cell's centre and stride, and the anchor's width and height."""
        cells = torch.cat(point_grid(input_shape[0], input_shape[1], self.strides, self.anchors.device), 1)
        counts = self._cell_counts(input_shape)
        sizes = torch.cat([self.anchors[level].expand(count, -1, -1) for level, count in enumerate(counts)])
        return torch.cat([cells[:, None].expand(-1, self.anchors_per_cell, -1), sizes], -1).flatten(0, 1)


def _decode(offsets: Tensor, priors: Tensor) -> Tensor:
    """In float32, whatever the network ran in."""
    doubled = 2 * offsets.float().sigmoid()
    centres = priors[..., :2] + (doubled[..., :2] - 1) * priors[..., 2:3]
    reach = doubled[..., 2:].square() * priors[..., 3:] / 2
    return torch.cat([centres - reach, centres + reach], -1)
