"""Class losses that teach a matched query to score its own IoU, q. Both weigh by the detached probability p.

                                            matched             elsewhere
Varifocal (Zhang et al., 2021)              q BCE(p, q)         alpha p^gamma BCE(p, 0)
Matchability-aware (Huang et al., 2025)     BCE(p, q^gamma)     p^gamma BCE(p, 0)

Each takes `logits`, `quality` (0 where unmatched) and the mask `matched`, all of one shape, and sums nothing.
"""

from torch import Tensor, nn
from torch.nn import functional

from crayfish_mm.registry import MODELS


@MODELS.register_module()
class VarifocalLoss(nn.Module):
    """RT-DETR's form. MMDetection's lets the gradient through p, and takes a match with no overlap for background."""

    def __init__(self, alpha: float = 0.75, gamma: float = 2.0, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.alpha, self.gamma, self.loss_weight = alpha, gamma, loss_weight

    def forward(self, logits: Tensor, quality: Tensor, matched: Tensor) -> Tensor:
        weight = quality.where(matched, self.alpha * logits.detach().sigmoid().pow(self.gamma))
        return (
            self.loss_weight * weight * functional.binary_cross_entropy_with_logits(logits, quality, reduction="none")
        )


@MODELS.register_module()
class MatchabilityAwareLoss(nn.Module):
    """Unlike varifocal, it also learns from matches that overlap poorly, which early in a run is most of them."""

    def __init__(self, gamma: float = 1.5, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.gamma, self.loss_weight = gamma, loss_weight

    def forward(self, logits: Tensor, quality: Tensor, matched: Tensor) -> Tensor:
        weight, wanted = logits.detach().sigmoid().pow(self.gamma).masked_fill(matched, 1), quality.pow(self.gamma)
        return self.loss_weight * weight * functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
