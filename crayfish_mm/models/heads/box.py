"""Anchor-free heads: class scores, and each box side as a distribution over distances (Li et al., 2020)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from crayfish_mm.models.heads.points import per_point, point_grid, point_levels
from crayfish_mm.models.layers.conv import Conv, depthwise
from crayfish_mm.models.losses.deferred import build_loss
from crayfish_mm.models.targets import Assignment, Targets
from crayfish_mm.registry import MODELS, Spec, build

BINS = 16

# YOLO11's settings, for a config that gives none.
_ASSIGNER = {"type": "TaskAlignedAssigner"}
_LOSS_CLS = {"type": "mmdet.CrossEntropyLoss", "use_sigmoid": True, "loss_weight": 0.5}
_LOSS_BOX = {"type": "CIoULoss", "loss_weight": 7.5}
_LOSS_DFL = {"type": "mmdet.DistributionFocalLoss", "loss_weight": 1.5}


class SideHead(nn.Module):
    """The decoding and the losses of a head that predicts the distance from a point to each side of its box.

    A subclass adds the layers: it fills `sides` and `classes` with one branch for each of `strides`.
    """

    anchors_per_cell = None

    def __init__(self, strides: Sequence[int], assigner: Spec, loss_cls: Spec, loss_box: Spec, loss_dfl: Spec) -> None:
        super().__init__()
        self.strides = strides
        self.assigner = build(MODELS, assigner)
        self.loss_cls, self.loss_box, self.loss_dfl = map(build_loss, (loss_cls, loss_box, loss_dfl))
        self.sides, self.classes = nn.ModuleList(), nn.ModuleList()

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Class logits (batch, points, classes), and logits of left, top, right and bottom (batch, points, 4, bins)."""
        return per_point(self.classes, maps), per_point(self.sides, maps).unflatten(-1, (4, BINS))

    def scores(self, logits: Tensor) -> Tensor:
        return logits.float().sigmoid()

    def boxes(self, sides: Tensor, input_shape: Sequence[int]) -> Tensor:
        """(batch, points, 4) xyxy in input pixels."""
        return _decode(sides, *point_grid(input_shape[0], input_shape[1], self.strides, sides.device))

    def loss(
        self, logits: Tensor, sides: Tensor, input_shape: Sequence[int], targets: Targets
    ) -> tuple[dict[str, Tensor], Assignment]:
        logits = logits.float()
        centres, strides = point_grid(input_shape[0], input_shape[1], self.strides, sides.device)
        assigned = self.assigner(logits, _decode(sides.detach(), centres, strides), centres, targets)
        slots = assigned.points.shape[1]
        points, quality = assigned.points.flatten(), assigned.quality.flatten()
        total = quality.sum().clamp(min=1)

        classes = logits.shape[-1]
        wanted = logits.new_zeros(logits.numel())
        wanted.index_add_(0, (assigned.points * classes + targets.labels[:, None]).flatten(), quality)

        # Only the chosen points are decoded again with gradients.
        sides = sides.flatten(0, 1).index_select(0, points).float()
        centres, strides = centres[points % len(centres)], strides[points % len(strides)]
        boxes = targets.boxes.repeat_interleave(slots, 0)
        distances = (torch.cat([centres - boxes[:, :2], boxes[:, 2:] - centres], 1) / strides).clamp(0, BINS - 1.01)
        losses = {
            "loss_cls": self.loss_cls(logits.view(-1, classes), wanted.view(-1, classes), avg_factor=total),
            "loss_box": self.loss_box(_decode(sides, centres, strides), boxes, quality, avg_factor=total),
            "loss_dfl": self.loss_dfl(
                sides.view(-1, BINS), distances.flatten(), quality.repeat_interleave(4), avg_factor=4 * total
            ),
        }
        return losses, assigned


@MODELS.register_module()
class YOLOBoxHead(SideHead):
    """The head of every YOLO from v8 on.

    Args:
        box_prior: The distance, in cells, at which the sides start; None starts all bins level, at 7.5 cells.
        dense_classes: Give the class branch full 3x3 convolutions, as before YOLOv10, in place of separable ones.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        strides: Sequence[int],
        assigner: Spec = _ASSIGNER,
        loss_cls: Spec = _LOSS_CLS,
        loss_box: Spec = _LOSS_BOX,
        loss_dfl: Spec = _LOSS_DFL,
        box_prior: float | None = None,
        dense_classes: bool = False,
    ) -> None:
        super().__init__(strides, assigner, loss_cls, loss_box, loss_dfl)
        box_width, class_width = max(4 * BINS, in_channels[0] // 4), max(in_channels[0], min(num_classes, 100))
        for channels, stride in zip(in_channels, strides, strict=True):
            sides, classes = _side_layer(box_width, box_prior), _class_layer(class_width, num_classes, stride)
            self.sides.append(nn.Sequential(Conv(channels, box_width, 3), Conv(box_width, box_width, 3), sides))
            hidden = nn.Sequential()
            for width in (channels, class_width):
                hidden.extend(
                    [Conv(width, class_width, 3)] if dense_classes else [depthwise(width, 3), Conv(width, class_width)]
                )
            self.classes.append(hidden.append(classes))


@MODELS.register_module()
class LeanBoxHead(SideHead):
    """1x1 convolutions alone, on the maps of stride 8 and more. `box_prior` is as for `YOLOBoxHead`."""

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        strides: Sequence[int],
        assigner: Spec = _ASSIGNER,
        loss_cls: Spec = _LOSS_CLS,
        loss_box: Spec = _LOSS_BOX,
        loss_dfl: Spec = _LOSS_DFL,
        box_prior: float | None = None,
    ) -> None:
        levels = point_levels(in_channels, strides)
        super().__init__(list(levels), assigner, loss_cls, loss_box, loss_dfl)
        self.sides.extend(_side_layer(channels, box_prior) for channels in levels.values())
        self.classes.extend(_class_layer(channels, num_classes, stride) for stride, channels in levels.items())


def _side_layer(channels: int, box_prior: float | None) -> nn.Conv2d:
    # Logits that fall by this much per bin give a geometric distribution whose mean is `box_prior`.
    slope = 0.0 if box_prior is None else math.log(1 + 1 / box_prior)
    layer = nn.Conv2d(channels, 4 * BINS, 1)
    layer.bias = nn.Parameter(1 - slope * torch.arange(BINS).repeat(4))
    return layer


def _class_layer(channels: int, num_classes: int, stride: int) -> nn.Conv2d:
    """The bias starts the scores low: at about five objects in an image of 640 x 640 pixels."""
    layer = nn.Conv2d(channels, num_classes, 1)
    layer.bias = nn.Parameter(torch.full((num_classes,), math.log(5 / num_classes / (640 / stride) ** 2)))
    return layer


def _decode(sides: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
    """Boxes from the expected distance to each side, in float32 whatever the network ran in."""
    bins = torch.arange(BINS, dtype=torch.float32, device=sides.device)
    distances = (sides.float().softmax(-1) * bins).sum(-1) * strides
    return torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], -1)
