"""Augmentation. Geometry only edits matrices, so pixels are warped once and outlines rasterised once."""

from crayfish_mm.data.transforms import colour, geometry, hide, mmdet_pipeline, paste

__all__ = ["colour", "geometry", "hide", "mmdet_pipeline", "paste"]
