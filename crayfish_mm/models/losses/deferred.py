"""Putting off the building of MMDetection's losses. Importing them takes seconds, and prediction never needs them."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from torch import nn

from crayfish_mm.registry import MMDET, MODELS, Spec, build


class DeferredLoss(nn.Module):
    """Holds the place of a loss until it is first called, or until `build_deferred_losses` replaces it."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec

    @cached_property
    def loss(self) -> nn.Module:
        return build(MODELS, self.spec)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.loss(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        """A checkpoint may hold the state of the real loss. It is skipped, and not reported as unexpected."""


def build_loss(spec: Spec) -> nn.Module:
    deferred = isinstance(spec, Mapping) and str(spec.get("type")).startswith(MMDET)
    return DeferredLoss(spec) if deferred else build(MODELS, spec)


def build_deferred_losses(network: nn.Module) -> None:
    """Call this before training, so that a mistake in a loss shows at once and a loss's own state is saved."""
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, DeferredLoss):
                setattr(parent, name, child.loss)
