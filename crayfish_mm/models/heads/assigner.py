"""Task-aligned assignment (Feng et al., 2021), for a whole batch at once."""

import torch
from torch import Tensor

from crayfish_mm.models.boxes import complete_iou
from crayfish_mm.models.targets import Assignment, Targets
from crayfish_mm.registry import MODELS


@MODELS.register_module()
class TaskAlignedAssigner:
    """Each object takes the `topk` points in its box with the highest score^alpha * CIoU^beta.

    `min_side` widens a smaller box to that many pixels, for the choice of points only, so that an object which fits
    between two points is still learnt.
    """

    def __init__(self, topk: int = 10, alpha: float = 0.5, beta: float = 6.0, min_side: float = 0.0) -> None:
        self.topk, self.alpha, self.beta, self.min_side = topk, alpha, beta, min_side

    @torch.no_grad()
    def __call__(self, logits: Tensor, boxes: Tensor, centres: Tensor, targets: Targets) -> Assignment:
        """Takes class `logits` (batch, points, classes), `boxes` (batch, points, 4) and `centres` (points, 2)."""
        batch, count = boxes.shape[:2]
        low, high = targets.boxes[:, None, :2], targets.boxes[:, None, 2:]
        reach = (high - low).clamp(min=self.min_side) / 2
        inside = ((centres - (low + high) / 2).abs() < reach).all(-1)
        # Gathered with each coordinate contiguous, which lets the arithmetic vectorise.
        predicted = boxes.permute(2, 0, 1).contiguous()[:, targets.images].permute(1, 2, 0)
        overlap = complete_iou(predicted, targets.boxes[:, None]).clamp(min=0)
        score = logits.transpose(1, 2)[targets.images, targets.labels].sigmoid()
        alignment = (score.pow(self.alpha) * overlap.pow(self.beta)).where(inside, -1)

        alignment, points = alignment.topk(min(self.topk, count))
        positive = alignment >= 0
        overlap = overlap.gather(1, points).where(positive, -1)
        points = points + targets.images[:, None] * count

        def wins(claims: Tensor) -> Tensor:
            best = claims.new_full((batch * count,), -1).scatter_reduce(0, points.flatten(), claims.flatten(), "amax")
            return claims == best[points]

        # A contested point goes to the object it overlaps most and, on a tie, to the later one.
        positive &= wins(overlap)
        positive &= wins(torch.arange(len(points), device=points.device)[:, None].where(positive, -1))

        alignment, overlap = alignment.where(positive, 0), overlap.where(positive, 0)
        quality = alignment * overlap.amax(1, keepdim=True) / (alignment.amax(1, keepdim=True) + 1e-9)
        return Assignment(points, positive, quality)
