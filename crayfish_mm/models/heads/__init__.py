"""Heads, and the assigner that picks which of their points learn each object."""

from crayfish_mm.models.heads import assigner, box, mask

__all__ = ["assigner", "box", "mask"]
