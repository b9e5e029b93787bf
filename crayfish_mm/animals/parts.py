"""Body parts as geometry: which class is which part, and the few measures of an outline that grouping needs.

Points are complex numbers, x + yj, in pixels.
"""

import cmath
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from crayfish_mm.detection.shapes import Piece

type Points = NDArray[np.complexfloating]

TRUNK = ("cephalothorax", "abdomen")

_USUAL_NAMES = {
    "cephalothorax": "cephalothorax,carapace,head,thorax,头胸部,头胸甲,头胸,头部,头,虾头,頭胸部,頭胸甲",
    "abdomen": "abdomen,abdomens,pleon,tail,腹部,腹,尾部,尾,虾尾",
    "claw": "claw,claws,chela,chelae,cheliped,chelipeds,pincer,pincers,left claw,right claw,"
    "螯,螯足,大螯,虾螯,钳,钳子,虾钳,左螯,右螯",
    "leg": "walking leg,walking legs,leg,legs,pereiopod,pereiopods,pereopod,pereopods,步足,足,腿,虾腿,虾脚",
}
_ROLES = {name: role for role, names in _USUAL_NAMES.items() for name in names.split(",")}
_ANY_ANIMALS = {"head", "thorax", "tail", "头部", "头", "尾部", "尾"}  # Fish and birds have these too.
_NOT_CRAYFISH = {"body", "trunk", "fin", "wing", "flipper", "beak", "身体", "躯干", "鱼身", "鳍", "鱼鳍"}
_SAMPLES = np.arange(96) / 96
_GRID = 128


def plain_name(name: str) -> str:
    """A class's name as the lists of usual names spell it."""
    return name.strip().casefold().replace("_", " ").replace("-", " ")


def role_of(name: str) -> str | None:
    """The body part that a class's name usually means."""
    return _ROLES.get(plain_name(name))


def part_roles(classes: Iterable[str]) -> dict[str, str]:
    """Class name to cephalothorax, abdomen, claw or leg. Empty unless one class each stands for the first two.

    It is also empty for another kind of animal, such as one with a head, a body, fins and a tail.
    """
    names = {name: plain_name(name) for name in classes}
    roles = {name: role for name in names if (role := role_of(name))}
    found = list(roles.values())
    surely = "claw" in found or any(
        role == TRUNK[0] and names[name] not in _ANY_ANIMALS for name, role in roles.items()
    )
    foreign = any(last_word(name) in _NOT_CRAYFISH for name in names)
    return roles if found.count("cephalothorax") == found.count("abdomen") == 1 and (surely or not foreign) else {}


def last_word(name: str) -> str:
    """`fin`, for `Dorsal_fins`."""
    return plain_name(name).rpartition(" ")[2].removesuffix("s")


@dataclass(frozen=True)
class Part:
    """One instance. From `centre` on, the measures are of its convex hull, which a limb across it hardly changes.

    Attributes:
        index: Its place among the result's instances.
        rings: Its outer rings, and `points` are evenly spaced along them.
        axis: A unit vector along its length, either way.
        elongation: 0 for a disc, whose `axis` means nothing, and 1 for a line.
        ends: Its two extremes along `axis`.
    """

    index: int
    area: float
    rings: Sequence[Points]
    points: Points
    centre: complex
    axis: complex
    elongation: float
    ends: tuple[complex, complex]

    @property
    def length(self) -> float:
        return abs(self.ends[1] - self.ends[0])

    @classmethod
    def of(cls, index: int, pieces: Sequence[Piece]) -> "Part | None":
        """Measure an instance's outline.

        None for a mask with no area. Specks beside the main pieces are left out: they would stretch every length.
        """
        rings = [[np.ascontiguousarray(ring, np.float32) for ring in piece] for piece in pieces]
        areas = [cv2.contourArea(outer) - sum(map(cv2.contourArea, holes)) for outer, *holes in rings]
        if not areas or max(areas) < 1:
            return None
        outers = [piece[0] for piece, area in zip(rings, areas, strict=True) if area >= 0.05 * max(areas)]
        hull = cv2.moments(cv2.convexHull(np.concatenate(outers)))
        stretch = complex(hull["mu20"] - hull["mu02"], 2 * hull["mu11"]) / (hull["mu20"] + hull["mu02"])
        axis = cmath.rect(1, cmath.phase(stretch) / 2)
        outlines = [outer.view(np.complex64)[:, 0] for outer in outers]
        points = evenly(outlines)
        along = (points / axis).real
        ends = complex(points[along.argmin()]), complex(points[along.argmax()])
        centre = complex(hull["m10"], hull["m01"]) / hull["m00"]
        return cls(index, sum(areas), outlines, points, centre, axis, abs(stretch), ends)

    def distances(self, other: "Part") -> NDArray[np.floating]:
        """From each of this part's points to the other's outline."""
        return np.abs(self.points[:, None] - other.points).min(axis=1)

    def share_within(self, others: Sequence["Part"]) -> float:
        """How much of it the others' convex hulls cover between them, from 0 to 1."""
        others = self._near(others)
        hulls = [cv2.convexHull(part.points.astype(np.complex64)[:, None].view(np.float32)) for part in (self, *others)]
        shared = sum(cv2.intersectConvexConvex(hulls[0], hull)[0] for hull in hulls[1:])
        return min(shared / max(cv2.contourArea(hulls[0]), 1), 1)

    def share_under(self, others: Sequence["Part"]) -> float:
        """As `share_within`, but by their outlines. The hulls of bent limbs overlap where the limbs do not."""
        step = 2 * self.length / _GRID
        own, theirs = (
            fill(
                ((ring - self.centre) / step + _GRID * (0.5 + 0.5j) for p in parts for ring in p.rings), (_GRID, _GRID)
            )
            for parts in ([self], self._near(others))
        )
        return cv2.countNonZero(own & theirs) / max(cv2.countNonZero(own), 1)

    def _near(self, others: Sequence["Part"]) -> list["Part"]:
        return [part for part in others if abs(part.centre - self.centre) < part.length + self.length]

    def angle_to(self, direction: complex) -> float:
        """Radians between its axis and `direction`, discounted for a part too round to have an axis."""
        return math.asin(min(abs((unit(direction) / self.axis).imag), 1)) * min(self.elongation / 0.4, 1)


def unit(vector: complex) -> complex:
    return vector / abs(vector) if vector else 1


def fill(rings: Iterable[Points], shape: tuple[int, int]) -> NDArray[np.uint8]:
    """A grid of that height and width, with 1 inside the rings."""
    grid = np.zeros(shape, np.uint8)
    for ring in rings:
        corners = np.ascontiguousarray(ring, complex)[:, None].view(float)
        cv2.fillPoly(grid, [corners.round().astype(np.int32)], (1,))
    return grid


def evenly(rings: Sequence[Points]) -> Points:
    """96 points at equal steps along the rings."""
    path = np.concatenate([part for ring in rings for part in (ring, ring[:1])])
    steps = np.abs(path[1:] - path[:-1])
    start = 0
    for ring in rings[:-1]:  # The jump to the next ring is no part of the outline.
        start += len(ring) + 1
        steps[start - 1] = 0
    walked = np.concatenate([[0], steps.cumsum()])
    return np.interp(_SAMPLES * walked[-1], walked, path)
