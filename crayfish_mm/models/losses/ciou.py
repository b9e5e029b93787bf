"""The complete-IoU box loss, called like MMDetection's box losses."""

from torch import Tensor, nn

from crayfish_mm.models.boxes import complete_iou
from crayfish_mm.registry import MODELS


@MODELS.register_module()
class CIoULoss(nn.Module):
    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def forward(self, pred: Tensor, target: Tensor, weight: Tensor, avg_factor: Tensor) -> Tensor:
        return self.loss_weight * ((1 - complete_iou(pred, target)) * weight).sum() / avg_factor
