"""Whole models."""

from crayfish_mm.models.detectors import yolo

__all__ = ["yolo"]
