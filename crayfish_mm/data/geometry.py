"""Getting labels into one form: rings in the upright image, clipped to it."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from crayfish_mm.detection.shapes import Piece, Ring, trace

_COMPRESSED_RUNS = re.compile(r"(?:[P-o]{0,6}[0-O])++")


def rectangle(x1: float, y1: float, x2: float, y2: float, degrees: float = 0) -> Ring:
    """A rectangle's ring, from two opposite corners in any order, turned clockwise about its centre."""
    (x1, x2), (y1, y2) = sorted((x1, x2)), sorted((y1, y2))
    ring = np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]], dtype=float)
    if not degrees % 360:
        return ring
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    centre = ring.mean(axis=0)
    return ((ring - centre) @ [[cos, sin], [-sin, cos]] + centre).round(6)


def circle(centre: NDArray[np.floating], radius: float) -> Ring:
    """A circle's ring, exact to a twentieth of a pixel, with a vertex at its top, bottom, left and right."""
    quarter = int(np.clip(np.pi / 4 * np.sqrt(radius / 0.1), 4, 128)) + 1
    angles = np.linspace(0, 2 * np.pi, 4 * quarter, endpoint=False)
    return centre + radius * np.column_stack([np.cos(angles), np.sin(angles)])


def bounds(pieces: Sequence[Piece]) -> tuple[float, float, float, float]:
    points = pieces[0][0] if len(pieces) == 1 else np.concatenate([piece[0] for piece in pieces])
    (x1, y1), (x2, y2) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    return x1, y1, x2, y2


def box_overlap(first: Sequence[float], second: Sequence[float]) -> float:
    """The intersection over union of two boxes, each x1, y1, x2, y2."""
    width, height = (max(min(first[i + 2], second[i + 2]) - max(first[i], second[i]), 0) for i in (0, 1))
    both = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (first, second))
    return width * height / (both - width * height) if width * height else 0


def surrounds(outer: Piece, inner: Piece) -> bool:
    """Whether nine tenths of `inner` lie in `outer`."""
    region = _region(inner)
    return bool(region.intersection(_region(outer)).area >= 0.9 * region.area)


def area(pieces: Sequence[Piece]) -> float:
    """The area by the shoelace formula, in which overlaps count twice."""
    return sum(_ring_area(outer) - sum(map(_ring_area, holes)) for outer, *holes in pieces)


def _ring_area(ring: Ring) -> float:
    x, y = (ring - ring[0]).T
    return abs(float(x[:-1] @ y[1:] - x[1:] @ y[:-1])) / 2


def has_area(piece: Piece) -> bool:
    """Whether the shape covers any area.

    The two lobes of a figure of eight can cancel in the shoelace formula, so a zero there is looked at again.
    """
    return len(piece[0]) >= 3 and (_ring_area(piece[0]) > 1e-6 or _region(piece).area > 1e-6)


def _region(piece: Piece) -> shapely.Geometry:
    return shapely.make_valid(shapely.Polygon(piece[0], piece[1:]))


def clipped(pieces: Sequence[Piece], width: int, height: int) -> list[Piece]:
    """What lies inside the image. A piece may fall into several, or vanish."""
    frame = shapely.box(0, 0, width, height)
    return _polygons([_region(piece).intersection(frame) for piece in pieces])


def united(pieces: Sequence[Piece], gap: float = 0) -> list[Piece]:
    """The same region as pieces that do not overlap. Slits narrower than `gap` are filled."""
    region = shapely.union_all([_region(piece) for piece in pieces])
    return _polygons([region.buffer(gap / 2).buffer(-gap / 2) if gap else region])


def erased(stack: Sequence[Sequence[Piece]], erases: Sequence[bool]) -> list[list[Piece] | None]:
    """What remains of each shape of `stack`, bottom first, when those marked in `erases` rub out what lies below them.

    A shape that loses nothing gives None. So does one that lies inside the eraser: it is an object on that background.
    """
    regions = [shapely.union_all([_region(piece) for piece in pieces if has_area(piece)]) for pieces in stack]
    erasers = shapely.STRtree([region if erase else None for region, erase in zip(regions, erases, strict=True)])
    remains: list[list[Piece] | None] = []
    for place, region in enumerate(regions):
        above = [] if erases[place] else [regions[other] for other in erasers.query(region) if other > place]
        cutting = [each for each in above if 1e-6 < region.intersection(each).area < 0.9 * region.area]
        remains.append(_polygons([region.difference(shapely.union_all(cutting))]) if cutting else None)
    return remains


def _polygons(regions: Sequence[shapely.Geometry]) -> list[Piece]:
    parts = shapely.get_parts(shapely.get_parts(regions))
    return [
        [shapely.get_coordinates(ring)[:-1] for ring in (part.exterior, *part.interiors)]
        for part in parts
        if part.area > 1e-6
    ]


def moved(pieces: Sequence[Piece], move: Callable[[Ring], Ring]) -> list[Piece]:
    return [[move(ring) for ring in piece] for piece in pieces]


def simplified(pieces: Sequence[Piece], tolerance: float) -> list[Piece]:
    """With as few vertices as keep each ring within `tolerance` pixels. A ring that vanishes is left out."""
    fewer = moved(pieces, lambda ring: cv2.approxPolyDP(ring.astype(np.float32), tolerance, True)[:, 0].astype(float))
    return [[ring for ring in piece if len(ring) >= 3] for piece in fewer if len(piece[0]) >= 3]


def rounded(points: ArrayLike) -> list[Any]:
    """For a label file: plain numbers, to a thousandth of a pixel."""
    return np.asarray(points, dtype=float).round(3).tolist()


def turned_upright(points: Ring, orientation: int, width: int, height: int) -> Ring:
    """Points of the stored pixels, in the upright image of `width` x `height` that an EXIF orientation makes."""
    x, y = points.T[::-1] if orientation > 4 else points.T
    return np.column_stack(
        [width - x if orientation in (2, 3, 6, 7) else x, height - y if orientation in (3, 4, 7, 8) else y]
    )


def mask_to_pieces(mask: NDArray[np.bool_], left: int = 0, top: int = 0) -> list[Piece]:
    """Rings that rasterise to exactly `mask`, placed with its corner at `left`, `top`."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return []
    window = np.pad(mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], 1)
    corner = np.array([left + columns[0] - 1, top + rows[0] - 1])
    return moved(trace(window.astype(np.float32), 0.5), lambda ring: _without_straight_runs(ring) + corner)


def _without_straight_runs(ring: Ring) -> Ring:
    steps = np.diff(np.concatenate([ring[-1:], ring, ring[:1]]), axis=0)
    return ring[(steps[:-1] != steps[1:]).any(axis=1)]


def rle_window(counts: str | Sequence[int], height: int, width: int) -> tuple[NDArray[np.bool_], int]:
    """The columns of a COCO run-length mask that hold anything, and the index of the first.

    pycocotools would decode the whole photograph for every leg, and does not check that the runs fill it.
    """
    runs = _expanded(counts) if isinstance(counts, str) else np.array(counts, dtype=np.int64)
    if (runs < 0).any() or runs.sum() != height * width:
        raise ValueError(f"the mask's run lengths do not add up to {width}x{height}")
    if not runs[1::2].any():
        return np.zeros((height, 0), dtype=bool), 0
    left = runs[0] // height
    runs[0] -= left * height
    if len(runs) % 2:
        runs[-1] %= height
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(-1, height).T, int(left)


def _expanded(counts: str) -> NDArray[np.int64]:
    """The run lengths in COCO's compressed text.

    Five bits a character, signed, and from the fourth run on as the difference from two runs before.
    """
    if not _COMPRESSED_RUNS.fullmatch(counts):
        raise ValueError("the mask's counts are not COCO run lengths")
    codes = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes < 32)
    lengths = np.diff(ends, prepend=-1)
    starts = ends - lengths + 1
    places = np.arange(len(codes)) - np.repeat(starts, lengths)
    runs = np.add.reduceat((codes & 31) << 5 * places, starts) - (codes[ends] >> 4 << 5 * lengths)
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
