"""RT-DETR's loss (Zhao et al., 2024), summed over the selection's, every layer's and the denoising predictions.

L = sum_sets (class loss + 5 |b - b*|_1 + 2 (1 - GIoU(b, b*))) / N        N = objects, times groups for denoising
"""

import torch
from torch import Tensor, nn

from crayfish_mm.models.boxes import iou_and_giou
from crayfish_mm.models.sets import DenoisedSets, Sets, SetTargets
from crayfish_mm.registry import MODELS, Spec, build


@MODELS.register_module()
class SetLoss(nn.Module):
    """Works on the queries of all sets as one table, so the number of kernels does not grow with layers or images."""

    def __init__(self, matcher: Spec, loss_cls: Spec, l1_weight: float = 5.0, giou_weight: float = 2.0) -> None:
        super().__init__()
        if str(loss_cls.get("type")).startswith("mmdet."):
            raise ValueError("loss_cls must take the mask of matches, as VarifocalLoss and MatchabilityAwareLoss do")
        self.matcher, self.loss_cls = build(MODELS, matcher), build(MODELS, loss_cls)
        self.l1_weight, self.giou_weight = l1_weight, giou_weight

    def forward(self, sets: Sets, denoised: DenoisedSets | None, targets: SetTargets) -> dict[str, Tensor]:
        """Takes `targets` on the CPU."""
        device = sets.logits.device
        logits, boxes = sets.logits.flatten(0, 2), sets.boxes.flatten(0, 2)
        weights = logits.new_full((len(logits),), 1 / max(len(targets.labels), 1))
        known = torch.zeros(2, 0, dtype=torch.int64)
        if denoised is not None:
            known = _known_matches(denoised, targets, first_row=len(logits))
            logits = torch.cat([logits, denoised.logits.flatten(0, 2)])
            boxes = torch.cat([boxes, denoised.boxes.flatten(0, 2)])
            weights = torch.cat([weights, (weights[:1] / len(denoised.slots)).expand(len(logits) - len(weights))])
        targets = targets.to(device)
        rows, objects = torch.cat([self.matcher(sets, targets), known], 1).to(device, non_blocking=True)

        # With no matches these are empty, and their sums still give the box heads a gradient, of zero.
        boxes, wanted, box_weights = boxes.index_select(0, rows), targets.boxes[objects], weights[rows]
        iou, giou = iou_and_giou(boxes, wanted)
        cells = rows * logits.shape[1] + targets.labels[objects]
        quality = logits.new_zeros(logits.numel()).scatter_(0, cells, iou.detach())
        matched = torch.zeros_like(quality, dtype=torch.bool).scatter_(0, cells, True)
        class_losses = self.loss_cls(logits, quality.view_as(logits), matched.view_as(logits))
        return {
            "loss_cls": (class_losses * weights[:, None]).sum(),
            "loss_l1": self.l1_weight * ((boxes - wanted).abs() * box_weights[:, None]).sum(),
            "loss_giou": self.giou_weight * ((1 - giou) * box_weights).sum(),
        }


def _known_matches(denoised: DenoisedSets, targets: SetTargets, first_row: int) -> Tensor:
    """(2, matches): the row of every positive slot, and the object that it was made from."""
    sets, batch, slots = denoised.logits.shape[:3]
    rows = first_row + (torch.arange(sets)[:, None, None] * batch + targets.images) * slots + denoised.slots
    return torch.stack([rows, torch.arange(len(targets.images)).expand_as(rows)]).flatten(1)
