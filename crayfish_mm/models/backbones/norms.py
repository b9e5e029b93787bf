"""Freezing batch normalisation, for fine-tuning with batches too small to estimate its statistics."""

from torch import nn


def freeze_norms(module: nn.Module) -> None:
    """Fix statistics, gains and shifts. `train()` undoes the first, so call this again after it."""
    for norm in module.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.eval().requires_grad_(False)
