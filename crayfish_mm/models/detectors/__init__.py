"""Whole models."""

from crayfish_mm.models.detectors import mmdet, rtdetr, yolo

__all__ = ["mmdet", "rtdetr", "yolo"]
