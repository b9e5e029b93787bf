"""A batch's labels as flat tensors, with a row per object and no padding."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from mmdet.structures import DetDataSample
from torch import Tensor


@dataclass(frozen=True)
class Targets:
    """`images` (n,) says which image of the batch each object is in. `boxes` (n, 4) are xyxy in input pixels."""

    images: Tensor
    boxes: Tensor
    labels: Tensor

    @classmethod
    def of(cls, samples: Sequence[DetDataSample], device: torch.device) -> "Targets":
        instances = [sample.gt_instances for sample in samples]
        images = torch.repeat_interleave(torch.tensor([len(each.labels) for each in instances]))
        boxes, labels = torch.cat([each.bboxes for each in instances]), torch.cat([each.labels for each in instances])
        return cls(*(tensor.to(device, non_blocking=True) for tensor in (images, boxes, labels)))


@dataclass(frozen=True)
class Assignment:
    """Which of a box head's points learn each object.

    Every object has the same number of slots, and a slot holds one point. Each tensor is (objects, slots).

    Attributes:
        points: Indices into the batch's points, flattened over images.
        positive: False for a slot that is not used: its point is outside the object, or went to another object.
        quality: The class score that a positive slot should learn, and 0 elsewhere.
    """

    points: Tensor
    positive: Tensor
    quality: Tensor
