"""The one record of an animal, for every kind of model and for photographs and streams alike."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from crayfish_mm.detection.boxes import Box

type Point = tuple[float, float]
type Sex = Literal["female", "male", "undetermined"]

SIDES = ("left", "right")
SEX_FIELDS = ("sex", "confidence", "reason", "female", "male", "gonad")
TEXT_FIELDS = ("sex", "left_claw", "right_claw", "label", "reason", "unit", "grade")
_PART_MEASURES = ("cephalothorax_length", "abdomen_length", "cephalothorax_area", "abdomen_area", "carapace_width")
LINES = ("midline", "outline")
"""Fields with too many points for a table or a stream's log."""
_COORDINATES = {
    "left_claw_joint": ("left_claw_x", "left_claw_y"),
    "right_claw_joint": ("right_claw_x", "right_claw_y"),
    "cut": ("cut_x1", "cut_y1", "cut_x2", "cut_y2"),
    "axis": ("head_x", "head_y", "cut_x", "cut_y", "middle_x", "middle_y", "tail_x", "tail_y"),
    "box": ("x1", "y1", "x2", "y2"),
    "gonad": ("gonad_x1", "gonad_y1", "gonad_x2", "gonad_y2"),
}
LISTS = (*_COORDINATES, *LINES, "doubts", "parts", "doubtful_parts")


@dataclass(frozen=True)
class Claw:
    """`state` is present, missing where there is evidence that it is not there, or else unknown.

    Attributes:
        joint: Where it leaves the body. None, like `length` and `area`, when that end is hidden.
        length: From the joint, through the middle, to the tip. None, like `area`, when the picture's edge cuts it.
        width: Of the palm, at its widest.
        axis: The three points that `length` runs through.
    """

    state: str = "unknown"
    joint: Point | None = None
    length: float | None = None
    area: float | None = None
    width: float | None = None
    axis: tuple[Point, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class Animal:
    """One animal. What the model cannot tell is None. Points and boxes are always pixels of the upright original.

    Attributes:
        box: Around the animal. From parts, it is around the cephalothorax and abdomen, and `score` is their lower one.
        label: The class, from a model that finds whole animals.
        parts: Its instances' places in the result. `doubtful_parts` fit a neighbour as well, and are given to neither.
        doubts: Why not to rely on its measures. docs/prediction.md lists them.
        unit: "px" or "mm", for every length. Areas are in its square.
        length: Along a crayfish's `axis`, or along the curved `midline` of any other animal.
        width: The greatest, without legs and antennae. `body_area` is `area` without them.
        part_areas: By class, for an animal whose parts were joined by contact.
        estimates: Fitted values by name, each with the ends of its 95% interval as NAME_low and NAME_high.
        axis: The tip of the head, the middle of the cut line, the middle of the abdomen and the tip of the tail.
        cut: The ends of the line between the cephalothorax and the abdomen.
        left_claw: Left as seen from above.
        legs: How many are visible. It is None only if the model does not outline parts.
        sex: None only if the model does not find gonads.
        confidence: The evidence for `sex` times one minus that for the other sex, or 0 when undetermined. It ranks
            answers, and is not a calibrated probability.
        reason: Why the sex is undetermined. docs/sexing.md lists the reasons.
        female: The evidence for a female gonad on this animal, from 0 to 1; `male` likewise.
        gonad: The box of the best-scoring gonad on this animal.
    """

    box: Box
    score: float
    label: str | None = None
    parts: tuple[int, ...] = ()
    doubtful_parts: tuple[int, ...] = ()
    doubts: tuple[str, ...] = ()

    unit: str = "px"
    length: float | None = None
    area: float | None = None
    width: float | None = None
    body_area: float | None = None
    midline: tuple[Point, ...] | None = None
    outline: tuple[tuple[Point, ...], ...] | None = None
    part_areas: Mapping[str, float | None] = field(default_factory=dict, hash=False)

    axis: tuple[Point, ...] | None = None
    cut: tuple[Point, Point] | None = None
    cephalothorax_length: float | None = None
    abdomen_length: float | None = None
    cephalothorax_area: float | None = None
    abdomen_area: float | None = None
    carapace_width: float | None = None
    left_claw: Claw = Claw()
    right_claw: Claw = Claw()
    legs: int | None = None

    sex: Sex | None = None
    confidence: float = 0.0
    reason: str | None = None
    female: float = 0.0
    male: float = 0.0
    gonad: Box | None = None

    estimates: Mapping[str, float | None] = field(default_factory=dict, hash=False)
    grade: str | None = None

    @property
    def from_parts(self) -> bool:
        return self.legs is not None

    @property
    def claws(self) -> dict[str, Claw]:
        """By side: left, then right."""
        return dict(zip(SIDES, (self.left_claw, self.right_claw), strict=True))

    @property
    def missing_claws(self) -> int:
        return [self.left_claw.state, self.right_claw.state].count("missing")

    def placed_as(self, view: "Animal", shift: complex) -> "Animal":
        """With the points and boxes of `view`, moved by x + iy. Its measures stay its own."""
        points = {name: _moved(getattr(view, name), shift) for name in ("box", "gonad", "axis", "cut", *LINES)}
        left, right = (
            replace(own, joint=_moved(seen.joint, shift), axis=_moved(seen.axis, shift))
            for own, seen in zip(self.claws.values(), view.claws.values(), strict=True)
        )
        return replace(self, **points, left_claw=left, right_claw=right)

    def to_dict(self) -> dict[str, Any]:
        """Plain, rounded values. The fields about parts or sex are left out if the model cannot find those."""
        record: dict[str, Any] = {}
        if self.sex:
            record |= {name: _rounded(getattr(self, name), 4) for name in SEX_FIELDS} | {"gonad": _rounded(self.gonad)}
        record |= {"score": round(self.score, 4), "doubts": list(self.doubts), "unit": self.unit}
        record |= {"grade": self.grade} if self.grade else {}
        record |= {name: value and float(f"{value:.5g}") for name, value in self.estimates.items()}
        record["length"] = _rounded(self.length)
        if self.from_parts:
            record |= {name: _rounded(getattr(self, name)) for name in (*_PART_MEASURES, "legs", "missing_claws")}
            for side, claw in self.claws.items():
                record[f"{side}_claw"] = claw.state
                for name in ("length", "width", "area", "joint"):
                    record[f"{side}_claw_{name}"] = _rounded(getattr(claw, name))
            record |= {"cut": _rounded(self.cut), "axis": _rounded(self.axis)}
        else:
            record |= {name: _rounded(getattr(self, name)) for name in ("width", "area", "body_area", "label")}
            record |= {f"area_of_{name}": _rounded(area) for name, area in self.part_areas.items()}
            record |= {name: _rounded(getattr(self, name), 1) for name in LINES}
        record |= {"box": _rounded(self.box), "parts": list(self.parts)}
        return record | ({"doubtful_parts": list(self.doubtful_parts)} if self.from_parts else {})

    def to_event(self) -> dict[str, Any]:
        """`to_dict` for a stream, without its outline and its places among the instances."""
        return {key: value for key, value in self.to_dict().items() if not key.endswith(("parts", *LINES))}


def size_power(name: str) -> int:
    """1 for the name of a length or width, 2 for that of an area, and 0 for any other field."""
    return 2 if name.startswith("area_of_") else {"length": 1, "width": 1, "area": 2}.get(name.rpartition("_")[2], 0)


def as_points(points: Any) -> tuple[Point, ...]:
    """From complex numbers."""
    return tuple((float(point.real), float(point.imag)) for point in np.asarray(points).tolist())


def table_cells(record: dict[str, Any]) -> dict[str, Any]:
    """`Animal.to_dict` as a table's row: a column for each coordinate, and other lists as text."""
    cells: dict[str, Any] = {}
    for key, value in record.items():
        if names := _COORDINATES.get(key):
            flat = np.ravel(value).tolist() if value else [None] * len(names)
            cells |= dict(zip(names, flat, strict=True))
        elif key not in LINES:
            cells[key] = "; ".join(map(str, value)) if isinstance(value, list) else value
    return cells


def _moved(points: Any, shift: complex) -> Any:
    """A point, a box, or any nesting of them."""
    if points and isinstance(points[0], tuple):
        return tuple(_moved(each, shift) for each in points)
    return points and tuple(value + (shift.real, shift.imag)[index % 2] for index, value in enumerate(points))


def _rounded(value: Any, digits: int = 2) -> Any:
    if isinstance(value, tuple):
        return [_rounded(each, digits) for each in value]
    return round(value, digits) if isinstance(value, float) else value
