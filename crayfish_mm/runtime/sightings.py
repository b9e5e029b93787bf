"""One view of one animal, whatever the kind of model, and the single report that many views come to."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from crayfish_mm.runtime.bodies import Body, at_edge
from crayfish_mm.runtime.parts import Part
from crayfish_mm.runtime.postprocess import suppress
from crayfish_mm.runtime.results import Result
from crayfish_mm.runtime.sexing import Animal, Box, SexRule, box_iou, combine_views

_KEPT = 9
_SAME_BOX, _SAME_MASK = 0.8, 0.5  # IoU. Neighbours' boxes may overlap a lot, but their masks hardly do.


@dataclass(frozen=True)
class Thing:
    """An instance from a model that neither outlines parts nor sexes. Its measures are None without masks.

    Attributes:
        length: Along its longest direction, in a straight line.
    """

    box: Box
    score: float
    label: str
    length: float | None
    area: float | None


class Grade(IntEnum):
    """How good a view is. Heads are what is counted, so one that is clear of the edge is an animal even alone."""

    FRAGMENT = 0
    HEAD = 1
    AT_EDGE = 2
    DOUBTFUL = 3
    CLEAR = 4


@dataclass(frozen=True)
class Sighting:
    seen: Body | Animal | Thing
    grade: Grade
    frame: int
    time: float

    @property
    def verdict(self) -> Hashable:
        """What views of one animal ought to agree on."""
        if isinstance(self.seen, Body):
            return tuple((claw.state, claw.length is None) for claw in (self.seen.left_claw, self.seen.right_claw))
        return (self.seen.sex, self.seen.female > self.seen.male) if isinstance(self.seen, Animal) else self.seen.label

    @property
    def strength(self) -> tuple[float, ...]:
        if isinstance(self.seen, Animal):
            return self.seen.confidence, max(self.seen.female, self.seen.male), self.seen.score
        return (self.seen.score,)


def sightings_in(result: Result, frame: int, time: float) -> list[Sighting]:
    found: Sequence[Body | Animal | Thing]
    found = (
        result.animals if result.animals is not None else _things(result) if result.bodies is None else result.bodies
    )

    def grade(seen: Body | Animal | Thing) -> Grade:
        doubts = seen.doubts if isinstance(seen, Body) else ()
        if isinstance(seen, Body) and not seen.cut:
            return Grade.HEAD if doubts == ("no abdomen",) else Grade.FRAGMENT
        if at_edge(seen.box, result.width, result.height):
            return Grade.AT_EDGE
        return Grade.DOUBTFUL if doubts else Grade.CLEAR

    return [Sighting(seen, grade(seen), frame, time) for seen in found]


class Views:
    """The views of one animal. Only the strongest few of each grade and verdict are kept, so it never grows."""

    def __init__(self, first_frame: int) -> None:
        self.track: int | None = None
        self.first_frame = self.last_frame = first_frame
        self.count = self.whole = 0
        self._counts: dict[tuple[int, Hashable], int] = {}
        self._kept: dict[tuple[int, Hashable], list[Sighting]] = {}

    def add(self, view: Sighting) -> None:
        key = (view.grade, view.verdict)
        self.last_frame, self.count, self.whole = view.frame, self.count + 1, self.whole + (view.grade > Grade.FRAGMENT)
        self._counts[key] = self._counts.get(key, 0) + 1
        self._kept[key] = sorted([*self._kept.get(key, ()), view], key=lambda each: each.strength)[-_KEPT:]

    def best(self, rule: SexRule | None) -> Sighting:
        """From the views of the best grade: the sex that they come to together, or else the view of median length
        among those with the commonest verdict. All its measures and places are thus from one frame.
        """
        # For sexing, a view at the edge that shows the gonad is worth more than a clear one that does not.
        with_gonad = [grade for (grade, _), kept in self._kept.items() if getattr(kept[-1].seen, "gonad", None)]
        top = max(with_gonad or [grade for grade, _ in self._kept])
        keys = [key for key in self._kept if key[0] == top]
        views = [view for key in keys for view in self._kept[key]]
        if rule:
            combined = combine_views([view.seen for view in views if isinstance(view.seen, Animal)], rule)
            return replace(next(view for view in views if view.seen.box == combined.box), seen=combined)
        commonest = self._kept[max(keys, key=lambda key: self._counts[key] * _telling(self._kept[key][0].seen))]
        return sorted(commonest, key=lambda view: getattr(view.seen, "length", None) or 0)[len(commonest) // 2]


def describe(view: Sighting, mm_per_pixel: float | None) -> dict[str, Any]:
    """The view as plain, rounded values. Points are pixels whatever the scale."""
    seen = view.seen
    if isinstance(seen, Body):
        return {key: value for key, value in seen.to_dict(mm_per_pixel).items() if not key.endswith("parts")}
    record = asdict(seen)
    if isinstance(seen, Thing):
        scale = mm_per_pixel or 1
        record["unit"] = "mm" if mm_per_pixel else "px"
        if seen.length and seen.area:
            record |= {"length": seen.length * scale, "area": seen.area * scale**2}
    for key, value in record.items():
        if isinstance(value, float | tuple):
            record[key] = np.round(value, 2 if isinstance(value, tuple) else 4).tolist()
    return record | {"doubts": ["at the edge"] if view.grade == Grade.AT_EDGE else []}


def _telling(seen: Body | Animal | Thing) -> float:
    """A model overlooks a claw more often than it invents one, and a view that cannot tell says little."""
    if not isinstance(seen, Body):
        return 1
    weights = {"present": 1.5, "missing": 1, "unknown": 0.6}
    return math.prod(5 if claw.length else weights[claw.state] for claw in (seen.left_claw, seen.right_claw))


def _things(result: Result) -> list[Thing]:
    """One for each object: of instances whose boxes or masks nearly coincide, the best."""
    things = []
    taken: list[int] = []
    boxes = result.boxes.astype(float)
    for index in suppress(result.boxes, np.zeros_like(result.class_ids), _SAME_BOX, len(result)).tolist():
        if rle := result.rles[index]:
            near = [result.rles[taken[i]] for i in np.flatnonzero(box_iou(boxes[[index]], boxes[taken]))]
            if near and coco_mask.iou([rle], near, [0] * len(near)).max() > _SAME_MASK:
                continue
            taken.append(index)
        part = Part.of(index, result.pieces[index])
        measures = (part.length, part.area) if part else (None, None)
        things.append(Thing(tuple(boxes[index].tolist()), float(result.scores[index]), result.labels[index], *measures))
    return things
