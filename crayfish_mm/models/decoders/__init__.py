"""A decoder turns a neck's maps into a fixed number of scored boxes, with no duplicates to suppress."""

from crayfish_mm.models.decoders import deformable, denoising

__all__ = ["deformable", "denoising"]
