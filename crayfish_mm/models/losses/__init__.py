"""Losses that MMDetection lacks. Its own are named in configs as `mmdet.CrossEntropyLoss` and so on."""

from crayfish_mm.models.losses import ciou, mask, matcher, quality, set_loss

__all__ = ["ciou", "mask", "matcher", "quality", "set_loss"]
