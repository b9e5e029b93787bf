"""Whole models."""

from crayfish_mm.models.detectors import rtdetr, yolo

__all__ = ["rtdetr", "yolo"]
