"""Backbones, which turn images into maps. `contracts.Backbone` says what one must have."""

from crayfish_mm.models.backbones import dinov2, graph, hgnet, mmdet, resnet, timm, yolo11

__all__ = ["dinov2", "graph", "hgnet", "mmdet", "resnet", "timm", "yolo11"]
