"""Backbones, which turn images into maps. `contracts.Backbone` says what one must have."""

from crayfish_mm.models.backbones import graph, hgnet, mmdet, resnet, timm, yolo11

__all__ = ["graph", "hgnet", "mmdet", "resnet", "timm", "yolo11"]
