"""A neck takes a backbone's maps, with their `in_channels` and `in_strides`, and declares `out_channels` and `strides`."""

from crayfish_mm.models.necks import bifpn, pan

__all__ = ["bifpn", "pan"]
