"""From outlines of parts to measured animals: the axis, the cut line, the claws, lengths and areas."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from crayfish_mm.errors import CrayfishError
from crayfish_mm.runtime.absence import Picture, place_is_bare
from crayfish_mm.runtime.grouping import SIDES, WALKING_LEGS, Group, fits_as_claw, group_parts
from crayfish_mm.runtime.parts import Part, Points, unit
from crayfish_mm.runtime.sexing import Box
from crayfish_mm.runtime.shapes import Piece

Point: TypeAlias = tuple[float, float]

_EDGE = 0.006  # What comes within this share of the picture's long side of its border may go on beyond it.
_WIDEST_SEAM = 0.08  # In lengths of the cephalothorax.
# What a whole animal can have, as multiples of its cephalothorax's measure. A tail may be tucked under.
_ABDOMEN_LENGTH, _ABDOMEN_AREA = (0.35, 2.0), (0.2, 2.5)
_LONGEST_CLAW, _LARGEST_CLAW = 2.5, 1.5


@dataclass(frozen=True)
class Claw:
    """`state` is present, missing where there is evidence that it is not there, or else unknown.

    Attributes:
        joint: Where it leaves the body. None, like `length` and `area`, when that end is hidden.
        length: From the joint, through the middle, to the tip. None, like `area`, when the picture's edge cuts it.
    """

    state: str = "unknown"
    joint: Point | None = None
    length: float | None = None
    area: float | None = None


@dataclass(frozen=True)
class Body:
    """One animal, in pixels. What cannot be measured is None.

    Attributes:
        box: Around the cephalothorax and abdomen, of which `score` is the lower score.
        parts: Its instances' places in the result. `doubtful_parts` fit a neighbour as well, and are given to neither.
        doubts: Why not to rely on the axis, the cut and the body's measures: "no abdomen", "no cephalothorax",
            "ambiguous pairing", "cut line hidden", "at the edge", "too many legs", "too many claws",
            "impossible proportions" or "parts left out".
        axis: The tip of the head, the middle of the cut line, the middle of the abdomen and the tip of the tail.
        cut: The ends of the line between the cephalothorax and the abdomen.
        left_claw: Left as seen from above.
    """

    box: Box
    score: float
    parts: tuple[int, ...]
    doubtful_parts: tuple[int, ...] = ()
    doubts: tuple[str, ...] = ()
    axis: tuple[Point, ...] | None = None
    cut: tuple[Point, Point] | None = None
    length: float | None = None
    cephalothorax_length: float | None = None
    abdomen_length: float | None = None
    cephalothorax_area: float | None = None
    abdomen_area: float | None = None
    left_claw: Claw = Claw()
    right_claw: Claw = Claw()
    legs: int = 0

    @property
    def missing_claws(self) -> int:
        return [self.left_claw.state, self.right_claw.state].count("missing")

    def to_dict(self, mm_per_pixel: float | None = None) -> dict[str, Any]:
        """Rounded for files. With a scale, lengths are in mm and areas in mm²; points are always pixels."""
        scale = checked_scale(mm_per_pixel) or 1

        def rounded(value: Any, factor: float = 1) -> Any:
            if isinstance(value, tuple):
                return [rounded(each) for each in value]
            return None if value is None else round(value * factor, 2)

        record = {
            "score": round(self.score, 4),
            "doubts": list(self.doubts),
            "unit": "mm" if mm_per_pixel else "px",
            "length": rounded(self.length, scale),
            "cephalothorax_length": rounded(self.cephalothorax_length, scale),
            "abdomen_length": rounded(self.abdomen_length, scale),
            "cephalothorax_area": rounded(self.cephalothorax_area, scale**2),
            "abdomen_area": rounded(self.abdomen_area, scale**2),
            "legs": self.legs,
            "missing_claws": self.missing_claws,
        }
        for side, claw in zip(SIDES, (self.left_claw, self.right_claw), strict=True):
            record[f"{side}_claw"] = claw.state
            record[f"{side}_claw_length"] = rounded(claw.length, scale)
            record[f"{side}_claw_area"] = rounded(claw.area, scale**2)
            record[f"{side}_claw_joint"] = rounded(claw.joint)
        places = {"cut": rounded(self.cut), "axis": rounded(self.axis), "box": rounded(self.box)}
        return record | places | {"parts": list(self.parts), "doubtful_parts": list(self.doubtful_parts)}


def checked_scale(mm_per_pixel: float | None) -> float | None:
    if mm_per_pixel is not None and not 0 < mm_per_pixel < np.inf:
        raise CrayfishError(f"the millimetres per pixel must be a number above 0, not {mm_per_pixel}")
    return mm_per_pixel


def at_edge(box: Box, width: int, height: int) -> bool:
    return min(box[0], box[1], width - box[2], height - box[3]) < _EDGE * max(width, height)


def find_bodies(
    roles: Sequence[str | None],
    scores: Sequence[float],
    pieces: Sequence[Sequence[Piece]],
    width: int,
    height: int,
    knows_claws: bool = True,
    complete: bool = True,
    lowest: float = 0,
    threshold: float = 0,
    picture: Picture | None = None,
) -> list[Body]:
    """The animals in one picture, best score first, from each instance's role (see `part_roles`), score and outline.

    Args:
        knows_claws: False for a model without that class, whose silence does not mean that claws are missing.
        complete: False if a limit on their number may have left out instances.
        lowest: Instances that score less belong to no animal. They only keep a claw from being called missing.
        threshold: No claw is called missing from an animal that scores less.
        picture: Without it, the outlines are taken to be all that there is to see.
    """
    parts = [part for index, role in enumerate(roles) if role and (part := Part.of(index, pieces[index]))]
    kinds = ("cephalothorax", "abdomen", "claw", "leg")
    counted = [part for part in parts if scores[part.index] >= lowest]
    groups = group_parts(*([part for part in counted if roles[part.index] == kind] for kind in kinds))
    centres, lengths = np.array([part.centre for part in parts]), np.array([part.length for part in parts])
    given = {claw.index for group in groups for claw in group.claws.values()}
    bodies = []
    for group in groups:
        own = sorted(part.index for part in (*group.trunk, *group.claws.values(), *group.legs))
        box = _box(np.concatenate([part.points for part in group.trunk]))
        doubts = {
            "no abdomen": not group.abdomen,
            "no cephalothorax": not group.thorax,
            "ambiguous pairing": group.doubtful,
            "cut line hidden": group.gap > _WIDEST_SEAM * group.size,
            "at the edge": at_edge(box, width, height),
            # Without a class of their own, the limbs that bear the claws may be labelled as legs.
            "too many legs": len(group.legs) > WALKING_LEGS + (0 if knows_claws else 2),
            "too many claws": bool(group.spare_claws),
            "impossible proportions": _misshapen(group),
            "parts left out": not complete,
        }
        body = Body(
            box,
            float(min(scores[part.index] for part in group.trunk)),
            tuple(own),
            tuple(sorted(part.index for part in group.contested)),
            tuple(doubt for doubt, holds in doubts.items() if holds),
            cephalothorax_area=group.thorax.area if group.thorax else None,
            abdomen_area=group.abdomen.area if group.abdomen else None,
            legs=len(group.legs),
        )
        if group.thorax and group.abdomen:
            body = _measured(body, group, group.thorax, group.abdomen)
        claws = {side: _claw(claw, group, side, width, height) for side, claw in group.claws.items()}
        # Stray legs say nothing against a missing claw.
        if len(claws) < 2 and knows_claws and body.score >= threshold and {*body.doubts} <= {"too many legs"}:
            near = [parts[i] for i in np.flatnonzero(np.abs(centres - group.cut) < lengths + 3 * group.size)]
            covers = [part for part in near if part.index not in own and roles[part.index] != "leg"]
            loose = [part for part in covers if roles[part.index] == "claw" and part.index not in given]
            for side in {*SIDES} - claws.keys():
                if not fits_as_claw(loose, group, side) and place_is_bare(
                    group, side, covers, near, (width, height), picture
                ):
                    claws[side] = Claw("missing")
        bodies.append(replace(body, left_claw=claws.get("left", Claw()), right_claw=claws.get("right", Claw())))
    return sorted(bodies, key=lambda body: -body.score)


def _measured(body: Body, group: Group, thorax: Part, abdomen: Part) -> Body:
    cut, heading = group.cut, group.heading
    local = (thorax.points - cut) / heading
    head = cut + heading * local.real.max()
    across = 1j * heading * np.ptp(local.imag) / 2
    middle, tail = _middle_and_tip(abdomen.points, cut)
    lengths = [float(abs(end - start)) for start, end in pairwise((head, cut, middle, tail))]
    return replace(
        body,
        axis=tuple(map(_point, (head, cut, middle, tail))),
        cut=(_point(cut - across), _point(cut + across)),
        length=sum(lengths),
        cephalothorax_length=lengths[0],
        abdomen_length=sum(lengths[1:]),
    )


def _middle_and_tip(points: Points, base: complex) -> tuple[complex, complex]:
    """Two more points on the middle line of an outline that starts at `base`, and may bend."""
    distances = np.abs(points - base)
    off_half = np.abs(distances / distances.max() - 0.5)
    direction = unit(complex(points.mean()) - base)
    waist = (points[off_half <= off_half.min() + 0.08] - base) / direction
    middle = base + direction * complex(waist.real.mean(), (waist.imag.min() + waist.imag.max()) / 2)
    onwards = unit(complex(points[distances >= 0.8 * distances.max()].mean()) - middle)
    return middle, middle + onwards * float(((points - middle) / onwards).real.max())


def _misshapen(group: Group) -> bool:
    if not (group.thorax and group.abdomen):
        return False
    length, area = group.thorax.length, group.thorax.area
    return not (
        _ABDOMEN_LENGTH[0] < group.abdomen.length / length < _ABDOMEN_LENGTH[1]
        and _ABDOMEN_AREA[0] < group.abdomen.area / area < _ABDOMEN_AREA[1]
        and all(c.length / length < _LONGEST_CLAW and c.area / area < _LARGEST_CLAW for c in group.claws.values())
    )


def _claw(claw: Part, group: Group, side: str, width: int, height: int) -> Claw:
    shoulder, size = group.shoulder(side), group.size
    distances = np.abs(claw.points - shoulder)
    if distances.min() > 0.2 * size:
        return Claw("present")
    joint = complex(claw.points[distances <= distances.min() + 0.06 * size].mean())
    if at_edge(_box(claw.points), width, height):
        return Claw("present", _point(joint))
    middle, tip = _middle_and_tip(claw.points, joint)
    return Claw("present", _point(joint), abs(middle - joint) + abs(tip - middle), claw.area)


def _box(points: Points) -> Box:
    return float(points.real.min()), float(points.imag.min()), float(points.real.max()), float(points.imag.max())


def _point(point: complex) -> Point:
    return float(point.real), float(point.imag)
