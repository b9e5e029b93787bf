"""What a DETR's decoder and its loss exchange. Boxes are float32 cx, cy, w, h, as shares of the input's sides."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_xyxy_to_cxcywh
from torch import Tensor

from crayfish_mm.models.targets import Targets


@dataclass(frozen=True)
class SetTargets:
    """A batch's objects, a row each and image after image. `counts` are the objects per image, kept on the host."""

    counts: list[int]
    images: Tensor
    boxes: Tensor
    labels: Tensor

    @classmethod
    def of(cls, samples: Sequence[DetDataSample], input_shape: Sequence[int]) -> "SetTargets":
        """On the CPU, where reading the targets does not wait for a GPU."""
        targets = Targets.of(samples, torch.device("cpu"))
        boxes = bbox_xyxy_to_cxcywh(targets.boxes.float()) / torch.tensor([input_shape[1], input_shape[0]] * 2)
        return cls(targets.images.bincount(minlength=len(samples)).tolist(), targets.images, boxes, targets.labels)

    def to(self, device: torch.device) -> "SetTargets":
        moved = (tensor.to(device, non_blocking=True) for tensor in (self.images, self.boxes, self.labels))
        return SetTargets(self.counts, *moved)


@dataclass(frozen=True)
class Sets:
    """A set of predictions from each layer: `logits` (sets, batch, queries, classes) and `boxes` (..., queries, 4)."""

    logits: Tensor
    boxes: Tensor


@dataclass(frozen=True)
class DenoisedSets(Sets):
    """Predictions that need no matching: query `slots[g, n]` of its image must give object n. `slots` is on the CPU."""

    slots: Tensor
