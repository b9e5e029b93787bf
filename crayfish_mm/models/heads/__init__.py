"""Heads, and the assigner that picks which of their points learn each object."""

from crayfish_mm.models.heads import anchor, assigner, box, filters, mask

__all__ = ["anchor", "assigner", "box", "filters", "mask"]
