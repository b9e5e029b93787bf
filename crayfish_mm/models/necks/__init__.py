"""A neck reads a backbone's `in_channels` and `in_strides`, and declares `out_channels` and `strides`."""

from crayfish_mm.models.necks import bifpn, csfn, hybrid_encoder, msdm, pan

__all__ = ["bifpn", "csfn", "hybrid_encoder", "msdm", "pan"]
