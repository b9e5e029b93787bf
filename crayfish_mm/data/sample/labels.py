"""What can be seen of each part in a scene, written as LabelMe shapes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from crayfish_mm.common.files import write_json
from crayfish_mm.common.images import Pixels, write_jpeg
from crayfish_mm.data.sample.anatomy import Part
from crayfish_mm.data.sample.relief import SHIFT, fixed_point
from crayfish_mm.data.sample.scenes import Scene
from crayfish_mm.detection.shapes import Ring, bridged

type Shape = dict[str, Any]

_FINE = 3  # Occlusion is worked out on a grid this many times finer than the picture.
_TOLERANCE = 0.5  # Pixels by which an outline may be straightened.
_SMALLEST_PIECE = 24  # Square pixels.
_SMALLEST_PART = 90
_THINNEST = 2.0  # The mean width of a piece, in pixels.
_GONADS = ("female", "male")


def part_shapes(scene: Scene) -> list[Shape]:
    """A polygon for each visible piece of each part. Antennae are too thin to count as hiding anything."""
    return [
        _shape(part.label, "polygon", ring, group, animal)
        for group, (animal, part, rings) in enumerate(_visible_parts(scene))
        for ring in rings
        if part.label
    ]


def gonad_shapes(scene: Scene) -> list[Shape]:
    """A rectangle around what is visible of each animal, antennae aside, and one around each gonad."""
    rings: dict[tuple[int, str], list[Ring]] = {}
    for animal, part, visible in _visible_parts(scene):
        rings.setdefault((animal, part.label if part.label in _GONADS else "cray"), []).extend(visible)
    points = {key: np.concatenate(found) for key, found in rings.items()}
    return [
        _shape(label, "rectangle", np.stack([vertices.min(axis=0), vertices.max(axis=0)]), None, animal)
        for (animal, label), vertices in points.items()
    ]


def write_labelled(path: Path, pixels: Pixels, shapes: Sequence[Shape]) -> None:
    """Write the JPEG `path` and the LabelMe file beside it."""
    write_jpeg(path, pixels)
    height, width = pixels.shape[:2]
    image = dict(imagePath=path.name, imageData=None, imageHeight=height, imageWidth=width)
    write_json(path.with_suffix(".json"), dict(version="5.5.0", flags={}, shapes=shapes, **image), indent=None)


def _shape(label: str, kind: str, points: Ring, group: int | None, animal: int) -> Shape:
    listed = points.round(1).tolist()
    return dict(label=label, points=listed, group_id=group, description="", shape_type=kind, flags={}, animal=animal)


def _visible_parts(scene: Scene) -> Iterator[tuple[int, Part, list[Ring]]]:
    """For each part that shows more than a sliver: its animal's number, the part, and a ring for each piece."""
    height, width = scene.pixels.shape[:2]
    covered = np.zeros((height * _FINE, width * _FINE), np.uint8)
    for animal, crayfish in reversed(list(enumerate(scene.animals))):
        for part in reversed(crayfish.parts):
            outlines = [fixed_point(placed.outline * _FINE) for placed in part.plates]
            vertices = np.concatenate(outlines) >> SHIFT
            corner, (right, bottom) = np.maximum(vertices.min(axis=0), 0), np.maximum(vertices.max(axis=0) + 2, 0)
            window = covered[corner[1] : bottom, corner[0] : right]
            if not window.size:
                continue
            own = np.zeros_like(window)
            for outline in outlines:
                cv2.fillPoly(own, [outline - (corner << SHIFT)], (1,), shift=SHIFT)
            rings = _rings(cv2.subtract(own, window))
            window |= own
            if rings:
                yield animal, part, [(ring + corner + 0.5) / _FINE for ring in rings]


def _rings(mask: np.ndarray) -> list[Ring]:
    """Simplified outlines of a fine mask without its slivers. LabelMe has no holes, so those are bridged."""
    contours, hierarchy = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    pieces: dict[int, list[Ring]] = {}
    visible = 0.0
    for index, contour in enumerate(contours):  # A hole comes after the outline around it.
        area, around = cv2.contourArea(contour) / _FINE**2, hierarchy[0, index, 3]
        if area < _SMALLEST_PIECE or 2 * area < _THINNEST * cv2.arcLength(contour, True) / _FINE:
            continue
        ring = cv2.approxPolyDP(contour, _TOLERANCE * _FINE, True)[:, 0].astype(float)
        if around < 0:
            pieces[index] = [ring]
            visible += area
        elif around in pieces:
            pieces[around].append(ring)
    return [bridged(piece) for piece in pieces.values()] if visible >= _SMALLEST_PART else []
