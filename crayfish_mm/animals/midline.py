"""The curved middle line of an outline, and its width. Legs, antennae and thin fins are left out of both."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from crayfish_mm.animals.parts import Part, Points, evenly, fill, unit

_GRID = 128  # Cells along the outline.
_THIN = 0.2  # What is narrower than this share of the greatest width is a limb.
_AROUND, _ALONG = 96, 13  # Points on the outline, and on the middle line.
_PAIRS = np.arange(1, _AROUND // 5)
_POWERS = np.vander(np.linspace(-1, 1, _ALONG - 2), 6)
_SMOOTH = _POWERS @ np.linalg.pinv(_POWERS)  # Takes points to the nearest curve of the fifth degree.
_RAY = np.linspace(0, 1, 65)
_FAN = np.exp(1j * np.linspace(-0.5, 0.5, 17))


@dataclass(frozen=True)
class Midline:
    """`points` run from tip to tip. `width` is that of the largest circle that fits inside.

    Attributes:
        body_area: The area without limbs.
        broken: The body is in several pieces, so the line is a straight one between their far ends.
    """

    points: Points
    width: float
    body_area: float
    broken: bool

    @property
    def length(self) -> float:
        return path_length(self.points)


def path_length(points: Points) -> float:
    return float(np.abs(np.diff(points)).sum())


def greatest_width(part: Part) -> float:
    """The diameter of the largest circle that fits inside."""
    grid = _Grid(part, _GRID // 2)
    return grid.width * grid.step


def midline(part: Part) -> Midline:
    grid = _Grid(part, _GRID)
    radius = _THIN * grid.width / 2
    core = (grid.depth <= radius).astype(np.uint8)
    body = (cv2.distanceTransform(core, cv2.DIST_L2, cv2.DIST_MASK_5) <= radius + 0.5) & (grid.mask > 0)
    contours = cv2.findContours(body.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    largest, *others = sorted(contours, key=cv2.contourArea, reverse=True)
    body_area = part.area * np.count_nonzero(body) / np.count_nonzero(grid.mask)
    broken = any(cv2.contourArea(other) > 0.15 * cv2.contourArea(largest) for other in others)
    stout = part.area < 1.6 * (grid.width * grid.step) ** 2  # Such a body has no tips to find, and cannot bend.
    if broken or stout or grid.width < 3:
        ends = np.array([part.centre + part.axis * ((end - part.centre) / part.axis).real for end in part.ends])
        return Midline(ends, grid.width * grid.step, body_area, broken and len(part.rings) > 1)
    outline = evenly([largest[:, 0] @ np.array([1, 1j])])
    line = _between_tips(outline, body)
    for _ in range(2):
        line = _centred(line, body, grid.width)
    line[[0, -1]] = _tip(grid, line[:3]), _tip(grid, line[:-4:-1])
    return Midline(grid.to_pixels(line), grid.width * grid.step, body_area, False)


class _Grid:
    """An outline filled into a small mask, along its axis. `depth` is each cell's distance from the outside."""

    def __init__(self, part: Part, cells: int) -> None:
        local = [(ring - part.centre) / part.axis for ring in part.rings]
        points = np.concatenate(local)
        low, high = complex(points.real.min(), points.imag.min()), complex(points.real.max(), points.imag.max())
        self.step = max((high - low).real, (high - low).imag) / cells
        self._turn, corner = part.axis * self.step, low / self.step - (2 + 2j)
        self._origin = part.centre + corner * self._turn
        size = (high - low) / self.step
        self.mask = _filled([ring / self.step - corner for ring in local], (int(size.imag) + 6, int(size.real) + 6))
        self.depth = cv2.distanceTransform(self.mask, cv2.DIST_L2, cv2.DIST_MASK_5)
        self.width = max(2 * float(self.depth.max()) - 1, 1)

    def to_pixels(self, cells: Points) -> Points:
        return self._origin + cells * self._turn


def _filled(rings: Sequence[Points], shape: tuple[int, int]) -> NDArray[np.uint8]:
    """OpenCV also fills the cells on the line itself, so this draws finer and keeps the cells that are half covered."""
    fine = fill([ring * 4 + (1.5 + 1.5j) for ring in rings], (4 * shape[0], 4 * shape[1])) * np.uint8(16)
    cover = cv2.resize(fine, shape[::-1], interpolation=cv2.INTER_AREA)
    return (cover >= min(10, cover.max())).astype(np.uint8)


def _between_tips(outline: Points, body: NDArray[np.bool_]) -> Points:
    """A first line, halfway between the two sides.

    Walk away from a tip in both directions, and the two walkers stay close, with the body between them.
    """
    places = np.arange(_AROUND)[:, None]
    ahead, behind = outline[(places + _PAIRS) % _AROUND], outline[places - _PAIRS]
    apart = (np.abs(ahead - behind) * np.where(_at(body, (ahead + behind) / 2), 1, 3)).sum(axis=1)
    first = int(apart.argmin())
    outline, apart = np.roll(outline, -first), np.roll(apart, -first)
    last = _AROUND // 4 + int(apart[_AROUND // 4 : 3 * _AROUND // 4].argmin())
    closed, steps = np.append(outline, outline[0]), np.arange(_AROUND + 1)
    sides = [np.interp(np.linspace(start, last, _ALONG), steps, closed) for start in (0, _AROUND)]
    return np.mean(sides, axis=0)


def _centred(line: Points, body: NDArray[np.bool_], width: float) -> Points:
    """Move the inner points sideways, to the middle of the body, and smooth away the kinks that limbs give."""
    walked = np.concatenate([[0], np.abs(np.diff(line)).cumsum()])
    line = np.interp(np.linspace(0, walked[-1], _ALONG), walked, line)
    inner, across = line[1:-1], 1j * np.exp(1j * np.angle(line[2:] - line[:-2]))
    most = np.full(len(inner), 0.75 * width)
    shift = (_reach(body, inner, across, most) - _reach(body, inner, -across, most)) / 2
    return np.concatenate([line[:1], _SMOOTH @ (inner + across * shift), line[-1:]])


def _tip(grid: _Grid, end: Points) -> complex:
    """A tip may be as thin as a limb, so the line goes on to the end of the whole outline. `end` starts at the tip."""
    start, most = np.full(len(_FAN), end[1]), np.full(len(_FAN), abs(end[0] - end[1]) + 1.5 * grid.width)
    ways = unit(end[1] - end[2]) * _FAN
    way = unit(complex(ways @ _reach(grid.mask, start, ways, most) ** 3))  # Towards the middle of what lies ahead.
    reach = (_reach(grid.mask, start, way * _FAN**0.25, most) * (_FAN**0.25).real).max()
    return complex(end[1] + way * reach if reach else end[0])


def _reach(mask: NDArray[np.generic], starts: Points, ways: Points, most: NDArray[np.floating]) -> NDArray[np.floating]:
    """How far each ray stays in the mask, up to `most`."""
    inside = _at(mask, starts[:, None] + (ways * most)[:, None] * _RAY) > 0
    return most * np.maximum(np.logical_and.accumulate(inside, axis=1).sum(axis=1) - 0.5, 0) / (len(_RAY) - 1)


def _at(mask: NDArray[np.generic], points: Points) -> NDArray[np.uint8]:
    rows, columns = (
        np.minimum(np.maximum(np.rint(values).astype(int), 0), side - 1)
        for values, side in zip((points.imag, points.real), mask.shape, strict=True)
    )
    return np.asarray(mask[rows, columns], np.uint8)
