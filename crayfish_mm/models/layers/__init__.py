"""Blocks that backbones, necks and heads share."""

from crayfish_mm.models.layers import upsample

__all__ = ["upsample"]
