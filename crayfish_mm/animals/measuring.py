"""From outlines of parts to measured animals: the axis, the cut line, the claws, lengths and areas."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from crayfish_mm.animals.absence import NetworkInput, place_is_bare
from crayfish_mm.animals.grouping import WALKING_LEGS, PartGroup, fits_as_claw, group_parts
from crayfish_mm.animals.midline import greatest_width
from crayfish_mm.animals.parts import Part, Points, unit
from crayfish_mm.animals.record import SIDES, Animal, Claw, Point, as_points
from crayfish_mm.detection.boxes import Box, at_edge
from crayfish_mm.detection.shapes import Piece

_WIDEST_SEAM = 0.08  # In lengths of the cephalothorax.
_FAINT_LEG = 0.7  # A share of the score of the animal's usual leg.
# What a whole animal can have, as multiples of its cephalothorax's measure. A tail may be tucked under.
_ABDOMEN_LENGTH, _ABDOMEN_AREA = (0.35, 2.0), (0.2, 2.5)
_LONGEST_CLAW, _LARGEST_CLAW = 2.5, 1.5


def animals_from_parts(
    roles: Sequence[str | None],
    scores: Sequence[float],
    pieces: Sequence[Sequence[Piece]],
    width: int,
    height: int,
    knows_claws: bool = True,
    complete: bool = True,
    lowest: float = 0,
    threshold: float = 0,
    picture: NetworkInput | None = None,
    knows_legs: bool = False,
    needs_claws: bool = False,
) -> list[Animal]:
    """The animals in one picture, best score first, from each instance's role (see `part_roles`), score and outline.

    Args:
        knows_claws: False for a model without that class, whose silence does not mean that claws are missing.
        complete: False if a limit on their number may have left out instances.
        lowest: Instances that score less belong to no animal. They only keep a claw from being called missing.
        threshold: No claw is called missing from an animal that scores less.
        picture: Without it, the outlines are taken to be all that there is to see.
        knows_legs: The model finds legs, so a side without any is out of sight, and no claw is called missing there.
        needs_claws: Doubt an animal that has no claw at all, since it may be a shrimp or a fish.
    """
    parts = [part for index, role in enumerate(roles) if role and (part := Part.of(index, pieces[index]))]
    kinds = ("cephalothorax", "abdomen", "claw", "leg")
    counted = [part for part in parts if scores[part.index] >= lowest]
    groups = group_parts(*([part for part in counted if roles[part.index] == kind] for kind in kinds))
    centres, lengths = np.array([part.centre for part in parts]), np.array([part.length for part in parts])
    given = {claw.index for group in groups for claw in group.claws.values()}
    animals = []
    for group in groups:
        group.legs = _without_faint_extras(group.legs, scores)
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
            "may be no crayfish": needs_claws and bool(group.thorax) and not group.claws,
            "parts left out": not complete,
        }
        animal = Animal(
            box=box,
            score=float(min(scores[part.index] for part in group.trunk)),
            parts=tuple(own),
            doubtful_parts=tuple(sorted(part.index for part in group.contested)),
            doubts=tuple(doubt for doubt, holds in doubts.items() if holds),
            cephalothorax_area=group.thorax.area if group.thorax else None,
            abdomen_area=group.abdomen.area if group.abdomen else None,
            legs=len(group.legs),
        )
        if group.thorax and group.abdomen:
            animal = _measured(animal, group, group.thorax, group.abdomen)
        claws = {side: _claw(claw, group, side, width, height) for side, claw in group.claws.items()}
        # Stray legs say nothing against a missing claw.
        if len(claws) < 2 and knows_claws and animal.score >= threshold and {*animal.doubts} <= {"too many legs"}:
            near = [parts[i] for i in np.flatnonzero(np.abs(centres - group.cut) < lengths + 3 * group.size)]
            covers = [part for part in near if part.index not in own and roles[part.index] != "leg"]
            loose = [part for part in covers if roles[part.index] == "claw" and part.index not in given]
            for side in (side for side in SIDES if side not in claws and (group.shows_side(side) or not knows_legs)):
                if not fits_as_claw(loose, group, side) and place_is_bare(
                    group, side, covers, near, (width, height), picture
                ):
                    claws[side] = Claw("missing")
        animals.append(replace(animal, left_claw=claws.get("left", Claw()), right_claw=claws.get("right", Claw())))
    return sorted(animals, key=lambda animal: -animal.score)


def _without_faint_extras(legs: list[Part], scores: Sequence[float]) -> list[Part]:
    """Beyond the best eight, a much fainter leg is an antenna or a shadow. `legs` are by falling score."""
    extras = legs[WALKING_LEGS:]
    least = _FAINT_LEG * scores[legs[WALKING_LEGS // 2].index] if extras else 0
    return legs[:WALKING_LEGS] + [leg for leg in extras if scores[leg.index] >= least]


def _measured(animal: Animal, group: PartGroup, thorax: Part, abdomen: Part) -> Animal:
    cut, heading = group.cut, group.heading
    local = (thorax.points - cut) / heading
    head = cut + heading * local.real.max()
    across = 1j * heading * np.ptp(local.imag) / 2
    middle, tail = _middle_and_tip(abdomen.points, cut)
    lengths = [float(abs(end - start)) for start, end in pairwise((head, cut, middle, tail))]
    return replace(
        animal,
        axis=as_points([head, cut, middle, tail]),
        carapace_width=float(2 * abs(across)),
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


def _misshapen(group: PartGroup) -> bool:
    if not (group.thorax and group.abdomen):
        return False
    length, area = group.thorax.length, group.thorax.area
    return not (
        _ABDOMEN_LENGTH[0] < group.abdomen.length / length < _ABDOMEN_LENGTH[1]
        and _ABDOMEN_AREA[0] < group.abdomen.area / area < _ABDOMEN_AREA[1]
        and all(c.length / length < _LONGEST_CLAW and c.area / area < _LARGEST_CLAW for c in group.claws.values())
    )


def _claw(claw: Part, group: PartGroup, side: str, width: int, height: int) -> Claw:
    shoulder, size = group.shoulder(side), group.size
    distances = np.abs(claw.points - shoulder)
    if distances.min() > 0.2 * size:
        return Claw("present")
    joint = complex(claw.points[distances <= distances.min() + 0.06 * size].mean())
    if at_edge(_box(claw.points), width, height):
        return Claw("present", _point(joint))
    middle, tip = _middle_and_tip(claw.points, joint)
    length = abs(middle - joint) + abs(tip - middle)
    return Claw("present", _point(joint), length, claw.area, greatest_width(claw), as_points([joint, middle, tip]))


def _box(points: Points) -> Box:
    return float(points.real.min()), float(points.imag.min()), float(points.real.max()), float(points.imag.max())


def _point(point: complex) -> Point:
    return float(point.real), float(point.imag)
