"""Hungarian matching (Carion et al., 2020) with Deformable DETR's focal cost. p is the score of the object's class.

cost = 2 [0.25 (1 - p)^2 (-ln p) - 0.75 p^2 (-ln(1 - p))] + 5 |b - b*|_1 - 2 GIoU(b, b*)

MMDetection's assigner waits for the GPU once per image and set, and passes a NaN on to SciPy, which raises.
"""

import itertools

import numpy as np
import torch
from torch import Tensor

from crayfish_mm.models.boxes import iou_and_giou
from crayfish_mm.models.sets import Sets, SetTargets
from crayfish_mm.registry import MODELS

_ALPHA = 0.25
_EPS = 1e-8
_BAD_COST = 1e6


@MODELS.register_module()
class HungarianMatcher:
    def __init__(self, cls_weight: float = 2.0, l1_weight: float = 5.0, giou_weight: float = 2.0) -> None:
        self.cls_weight, self.l1_weight, self.giou_weight = cls_weight, l1_weight, giou_weight

    @torch.no_grad()
    def costs(self, sets: Sets, targets: SetTargets) -> Tensor:
        """(sets, objects, queries): each object against the queries of its own image. Always finite."""
        p = sets.logits.transpose(2, 3)[:, targets.images, targets.labels].sigmoid()
        focal = (1 - _ALPHA) * p.square() * (1 - p + _EPS).log() - _ALPHA * (1 - p).square() * (p + _EPS).log()
        # Gathered with each coordinate contiguous, which lets the arithmetic vectorise.
        boxes = sets.boxes.movedim(3, 0).contiguous().index_select(2, targets.images).movedim(0, 3)
        wanted = targets.boxes[:, None]
        l1, giou = (boxes - wanted).abs().sum(-1), iou_and_giou(boxes, wanted)[1]
        costs = self.cls_weight * focal + self.l1_weight * l1 - self.giou_weight * giou
        return costs.nan_to_num(_BAD_COST, _BAD_COST, _BAD_COST)

    def __call__(self, sets: Sets, targets: SetTargets) -> Tensor:
        """(2, matches) on the CPU: each match's query, counted through all sets and images, and its object.

        An image with more objects than queries leaves the costliest unmatched.
        """
        from scipy.optimize import linear_sum_assignment  # Slow to import, and only training needs it.

        queries = sets.logits.shape[2]
        costs = self.costs(sets, targets).cpu().numpy()  # the only time in a step that the loss waits for the GPU
        spans = itertools.pairwise(itertools.accumulate(targets.counts, initial=0))
        matches = []
        for index, (set_costs, (start, stop)) in enumerate(itertools.product(costs, spans)):
            objects, chosen = linear_sum_assignment(set_costs[start:stop])
            matches.append([index * queries + chosen, start + objects])
        return torch.from_numpy(np.concatenate(matches, 1))
