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
