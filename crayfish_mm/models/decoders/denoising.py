"""Contrastive denoising (Zhang et al., 2023): training-only queries made from the labels, which skip matching.

A positive is an object with each side moved by up to half its size; a negative, by between half and all of it.
MMDetection's generator does this on the device, and waits for it several times a step.
"""

from dataclasses import dataclass

import torch
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_xyxy_to_cxcywh
from torch import Tensor, nn

from crayfish_mm.models.sets import SetTargets
from crayfish_mm.registry import MODELS


@dataclass(frozen=True)
class NoisyQueries:
    """Groups of slots. Each has as many positives as the fullest image has objects, and then as many negatives.

    Attributes:
        queries: (batch, slots, width).
        boxes: (batch, slots, 4) reference boxes.
        slots: (groups, objects), on the CPU: where each object's positive lies in each group.
    """

    queries: Tensor
    boxes: Tensor
    slots: Tensor

    def visible(self, ordinary: int) -> Tensor:
        """The attention mask for the slots followed by `ordinary` matching queries.

        Every query may attend to the ordinary ones. A slot is visible only within its own group.
        """
        count = self.queries.shape[1]
        index = torch.arange(count + ordinary, device=self.queries.device)
        group = index // max(count // len(self.slots), 1)
        return (group[:, None] == group) | (index >= count)


@MODELS.register_module()
class ContrastiveDenoising(nn.Module):
    """Gives each image up to `pairs` positives and as many negatives, or one pair per object where that is more.

    `label_noise` is the chance that a slot's label is drawn anew, and `box_noise` scales how far the sides move.
    """

    def __init__(
        self, num_classes: int, width: int, pairs: int = 100, label_noise: float = 0.25, box_noise: float = 1.0
    ) -> None:
        super().__init__()
        if pairs < 1:
            raise ValueError("pairs must be 1 or more; denoising=None turns denoising off")
        self.num_classes, self.pairs, self.label_noise, self.box_noise = num_classes, pairs, label_noise, box_noise
        self.embedding = nn.Embedding(num_classes + 1, width, padding_idx=num_classes)

    def forward(self, targets: SetTargets) -> NoisyQueries:
        """Takes targets on the CPU. With no objects there are no slots, but the embedding still joins the graph."""
        most, counts = max(targets.counts), torch.tensor(targets.counts)
        groups = max(self.pairs // most, 1) if most else 1
        shape = (len(targets.labels), groups, 2)  # The last axis is positive, negative.

        redrawn = torch.rand(shape) < self.label_noise
        noisy_labels = torch.randint(self.num_classes, shape).where(redrawn, targets.labels[:, None, None])
        source = targets.boxes[:, None, None]
        moves = (torch.rand(*shape, 4) + torch.arange(2)[:, None]) * (2 * torch.randint(2, (*shape, 4)) - 1)
        corners = bbox_cxcywh_to_xyxy(source) + moves * source[..., [2, 3, 2, 3]] * (self.box_noise / 2)
        noisy_boxes = bbox_xyxy_to_cxcywh(corners.clamp(0, 1)).clamp(min=0)  # A negative's sides may have crossed.

        place = torch.arange(len(targets.labels)) - (counts.cumsum(0) - counts)[targets.images]
        labels = torch.full((len(counts), groups, 2, most), self.num_classes)
        boxes = torch.zeros(*labels.shape, 4)
        labels[targets.images, :, :, place], boxes[targets.images, :, :, place] = noisy_labels, noisy_boxes
        labels, boxes = (x.flatten(1, 3).to(self.embedding.weight.device, non_blocking=True) for x in (labels, boxes))
        return NoisyQueries(self.embedding(labels), boxes, 2 * most * torch.arange(groups)[:, None] + place)
