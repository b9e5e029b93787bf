"""Blocks that backbones, necks and heads share."""

from crayfish_mm.models.layers import conv, csp, downsample, psa, upsample

__all__ = ["conv", "csp", "downsample", "psa", "upsample"]
