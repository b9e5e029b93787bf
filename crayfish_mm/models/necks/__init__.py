"""A neck reads a backbone's `in_channels` and `in_strides`, and declares `out_channels` and `strides`."""

from crayfish_mm.models.necks import bifpn, csfn, graph, hybrid_encoder, lean, mmdet, msdm, pan

__all__ = ["bifpn", "csfn", "graph", "hybrid_encoder", "lean", "mmdet", "msdm", "pan"]
