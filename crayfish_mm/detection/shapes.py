"""Outlines, and the one way they become pixels: COCO's.

Coordinates are continuous (x, y): pixel (i, j) covers [i, i + 1) x [j, j + 1).
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypedDict

import contourpy
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

type Ring = NDArray[np.floating]
"""(n, 2) vertices, n >= 3, implicitly closed."""

type Piece = Sequence[Ring]
"""One connected region: its outer ring, then a ring for each hole."""

_NOTHING_HIDDEN: Any = None
_TRACING: dict[str, Any] = {
    "corner_mask": True,
    "line_type": contourpy.LineType.Separate,
    "fill_type": contourpy.FillType.OuterOffset,
    "quad_as_tri": False,
    "z_interp": contourpy.ZInterp.Linear,
}


class Rle(TypedDict):
    """A mask in COCO's compressed run-length form. `size` is [height, width]."""

    size: list[int]
    counts: str


def pieces_to_rle(pieces: Sequence[Piece], height: int, width: int) -> Rle:
    """The union of `pieces`, with the pixels that pycocotools gives a polygon."""
    if not pieces:
        return runs_to_rle([height * width], height, width)
    polygons = [bridged(piece).ravel().tolist() for piece in pieces]
    merged = coco_mask.merge(coco_mask.frPyObjects(polygons, height, width))
    return {"size": [height, width], "counts": merged["counts"].decode("ascii")}


def runs_to_rle(runs: Sequence[int] | NDArray[np.integer], height: int, width: int) -> Rle:
    """Compress column-major run lengths, of which the first counts zeros."""
    packed = coco_mask.frPyObjects({"size": [height, width], "counts": runs}, height, width)
    return {"size": [height, width], "counts": packed["counts"].decode("ascii")}


def bridged(piece: Piece) -> Ring:
    """One ring that fills like `piece`: it walks to each hole and back along the same line, which has no area."""
    outer, *holes = piece
    if not holes:
        return outer
    return np.concatenate([outer, outer[:1], *(part for hole in holes for part in (hole, hole[:1], outer[:1]))])


def trace(field: NDArray[np.floating], level: float) -> list[Piece]:
    """Outline where a (height, width) field, sampled at pixel centres, exceeds `level`, to a fraction of a pixel.

    The border is repeated outwards, so a region that touches it ends half a pixel beyond the field.
    """
    # For a mask's few cells, `np.pad` and `contourpy.contour_generator`'s checks would take longer than the tracing.
    x, y, z = np.empty((3, field.shape[0] + 2, field.shape[1] + 2))
    x[:], y[:], z[1:-1, 1:-1] = np.arange(-0.5, z.shape[1] - 1), np.arange(-0.5, len(z) - 1)[:, None], field
    z[0], z[-1] = z[1], z[-2]
    z[:, 0], z[:, -1] = z[:, 1], z[:, -2]
    filled: Any = contourpy.SerialContourGenerator(x, y, z, _NOTHING_HIDDEN, **_TRACING).filled(level, np.inf)
    return [
        [vertices[start : end - 1] for start, end in pairwise(starts.tolist())]
        for vertices, starts in zip(*filled, strict=True)
    ]
