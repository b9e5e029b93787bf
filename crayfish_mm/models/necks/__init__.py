"""Necks, which mix a backbone's maps. `contracts.Neck` says what one must have."""

from crayfish_mm.models.necks import bifpn, csfn, graph, hybrid_encoder, lean, mmdet, msdm, pan

__all__ = ["bifpn", "csfn", "graph", "hybrid_encoder", "lean", "mmdet", "msdm", "pan"]
