"""The views of one animal in a stream, and the single report that many views come to."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from crayfish_mm.animals.record import SEX_FIELDS, Animal
from crayfish_mm.animals.sexing import SexRule, combine_views

_KEPT = 9


class ViewQuality(IntEnum):
    """How good a view is. Heads are what is counted, so one that is clear of the edge is an animal even alone."""

    FRAGMENT = 0
    HEAD = 1
    AT_EDGE = 2
    DOUBTFUL = 3
    CLEAR = 4


@dataclass(frozen=True)
class Sighting:
    """One view of one animal, in the video's frame number `frame`, at `time` seconds."""

    animal: Animal
    frame: int
    time: float

    @property
    def quality(self) -> ViewQuality:
        doubts = self.animal.doubts
        if self.animal.from_parts and not self.animal.cut:
            return ViewQuality.HEAD if doubts == ("no abdomen",) else ViewQuality.FRAGMENT
        if self.animal.part_areas and not self.animal.midline:
            return ViewQuality.FRAGMENT
        if "at the edge" in doubts:
            return ViewQuality.AT_EDGE
        return ViewQuality.DOUBTFUL if doubts else ViewQuality.CLEAR

    @property
    def is_whole(self) -> bool:
        """Whether both ends of the animal were found, though the picture's edge may cut them."""
        return self.quality >= ViewQuality.AT_EDGE

    @property
    def verdict(self) -> Hashable:
        """What views of one animal ought to agree on."""
        animal = self.animal
        claws = tuple((claw.state, claw.length is None) for claw in animal.claws.values())
        return animal.label, claws, animal.sex, animal.female > animal.male

    @property
    def strength(self) -> tuple[float, ...]:
        return self.animal.confidence, max(self.animal.female, self.animal.male), self.animal.score


class Views:
    """The views of one animal. Only the strongest few of each quality and verdict are kept, so it never grows."""

    def __init__(self, first_frame: int) -> None:
        self.first_frame = self.last_frame = first_frame
        self.count = self.whole = 0
        self._counts: dict[tuple[int, Hashable], int] = {}
        self._kept: dict[tuple[int, Hashable], list[Sighting]] = {}

    def add(self, view: Sighting) -> None:
        key = (view.quality, view.verdict)
        self.last_frame = view.frame
        self.count += 1
        self.whole += view.quality > ViewQuality.FRAGMENT
        self._counts[key] = self._counts.get(key, 0) + 1
        self._kept[key] = sorted([*self._kept.get(key, ()), view], key=lambda each: each.strength)[-_KEPT:]

    def best(self, rule: SexRule | None) -> Sighting:
        """The view to report, with the sex that the views come to together. Its measures are all from one frame."""
        if not rule:
            return self._typical()
        # A view at the edge that shows the gonad is worth more than a clear one that does not.
        with_gonad = [quality for (quality, _), kept in self._kept.items() if kept[-1].animal.gonad]
        top = max(with_gonad or [quality for quality, _ in self._kept])
        views = [view for (quality, _), kept in self._kept.items() if quality == top for view in kept]
        sexed = combine_views([view.animal for view in views], rule)
        if not sexed.from_parts and not any(view.animal.length for view in views):
            return replace(next(view for view in views if view.animal.box == sexed.box), animal=sexed)
        typical = self._typical()
        sex = {name: getattr(sexed, name) for name in SEX_FIELDS if name != "gonad"}  # Its box is of another frame.
        return replace(typical, animal=replace(typical.animal, **sex))

    def _typical(self) -> Sighting:
        """Among the views of the best quality with the commonest verdict, the one of median length."""
        top = max(quality for quality, _ in self._kept)
        keys = [key for key in self._kept if key[0] == top]
        commonest = self._kept[max(keys, key=lambda key: self._counts[key] * _vote_weight(self._kept[key]))]
        return sorted(commonest, key=lambda view: view.animal.length or 0)[len(commonest) // 2]


def _vote_weight(views: Sequence[Sighting]) -> float:
    """How much each of these views, which agree, counts in the vote on the claws.

    A model overlooks a claw more often than it invents one, and a view that cannot tell says little.
    """
    weights = {"present": 1.5, "missing": 1, "unknown": 0.6}
    return math.prod(5 if claw.length else weights[claw.state] for claw in views[0].animal.claws.values())
