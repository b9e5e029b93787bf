"""Where animals lie, as boxes that can be compared even when the picture's edge cuts them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from crayfish_mm.animals.parts import TRUNK, part_roles
from crayfish_mm.animals.record import Animal
from crayfish_mm.detection.boxes import Floats
from crayfish_mm.detection.instances import Instances

_EDGE = 0.012  # A side within this share of the picture's long side of its border may be cut.
_PADDING = 0.06  # Of a box's long side, so that thin boxes still overlap after a small error.
_TRUNK_ALONE = 0.7  # What the trunk's overlap is worth, where its halves do not agree.
_OUTWARDS = np.array([-1, -1, 1, 1])


def as_sides(shift: complex) -> Floats:
    """What to add to a box to move it by x + iy."""
    return np.array([shift.real, shift.imag] * 2)


@dataclass(frozen=True)
class Footprints:
    """Three boxes for each animal: its trunk, its cephalothorax and its abdomen. Together they show how it is turned.

    Attributes:
        boxes: (animals, 3, 4), with NaN for a part that was not seen. A whole animal is its own cephalothorax.
        cut: The same shape: whether the animal may go on beyond that side.
    """

    boxes: Floats
    cut: NDArray[np.bool_]

    @classmethod
    def of(cls, animals: Sequence[Animal], found: Instances) -> Self:
        boxes, roles, labels = np.full((len(animals), 3, 4), np.nan), part_roles(found.classes), found.labels
        for own, animal in zip(boxes, animals, strict=True):
            halves = [(index, role) for index in animal.parts if (role := roles.get(labels[index])) in TRUNK]
            own[: 1 if halves else 2] = animal.box
            for index, role in halves:
                own[1 if role == "cephalothorax" else 2] = found.boxes[index]
        room = np.array([0, 0, found.width, found.height]) - boxes
        return cls(boxes, room * _OUTWARDS < _EDGE * max(found.width, found.height))

    @classmethod
    def joined(cls, several: Sequence[Self]) -> Self:
        boxes = np.concatenate([np.zeros((0, 3, 4)), *(each.boxes for each in several)])
        return cls(boxes, np.concatenate([np.zeros((0, 3, 4), bool), *(each.cut for each in several)]))

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, chosen: Sequence[int] | NDArray) -> Self:
        return type(self)(self.boxes[chosen], self.cut[chosen])

    def moved(self, shift: complex) -> Self:
        return type(self)(self.boxes + as_sides(shift), self.cut)

    @property
    def centres(self) -> NDArray[np.complex128]:
        return self.boxes[:, 0] @ np.array([0.5, 0.5j, 0.5, 0.5j])

    @property
    def sizes(self) -> Floats:
        """The diagonal of each trunk."""
        return np.hypot(*(self.boxes[:, 0, 2:] - self.boxes[:, 0, :2]).T)

    def shares_inside(self, width: int, height: int) -> Floats:
        """How much of each trunk's box lies in a picture."""
        trunks = self.boxes[:, 0]
        inside = np.minimum(trunks[:, 2:], (width, height)) - np.maximum(trunks[:, :2], 0)
        return inside.clip(min=0).prod(axis=1) / (trunks[:, 2:] - trunks[:, :2]).prod(axis=1).clip(min=1e-6)

    def completed_by(self, earlier: Self) -> Self:
        """With what these views lack, or have cut off, taken from earlier views of the same animals."""
        kept = np.isnan(self.boxes) | (self.cut & ((earlier.boxes - self.boxes) * _OUTWARDS > 0))
        boxes, cut = np.where(kept, earlier.boxes, self.boxes), np.where(kept, earlier.cut, self.cut)
        boxes[:, 0] = np.fmax.reduce(boxes * _OUTWARDS, axis=1) * _OUTWARDS
        return type(self)(boxes, cut)

    def overlaps(self, other: Self) -> tuple[Floats, Floats]:
        """Two (n, m) arrays: the IoU within what both views could show, and the share of the animal in that."""
        first, second = self._padded()[:, None], other._padded()[None]
        # With the first two sides negated, the inner one of two sides is always the lesser.
        window = np.minimum(np.where(self.cut[:, None], first, np.inf), np.where(other.cut[None], second, np.inf))
        shared = _areas(np.minimum(first, second))
        union = _areas(np.minimum(first, window)) + _areas(np.minimum(second, window)) - shared
        halves = shared[..., 1:].sum(-1) / union[..., 1:].sum(-1, where=_both(first, second)[..., 1:]).clip(min=1e-6)
        trunk = shared[..., 0] / union[..., 0].clip(min=1e-6)
        compared = union[..., 0] / np.maximum(_areas(first), _areas(second))[..., 0].clip(min=1e-6)
        return np.maximum(halves, _TRUNK_ALONE * trunk), compared.clip(max=1)

    def shifts_to(self, other: Self) -> Floats:
        """(n, 2) how far each animal has moved in x and y to its partner in `other`. NaN where the edge hides that."""
        moves = np.where(self.cut | other.cut, np.nan, other.boxes - self.boxes)[:, 1:].reshape(len(self), 4, 2)
        counts = (~np.isnan(moves)).sum(axis=1)
        return np.where(counts, np.nansum(moves, axis=1) / counts.clip(min=1), np.nan)

    def _padded(self) -> Floats:
        longest = (self.boxes[..., 2:] - self.boxes[..., :2]).max(axis=-1, keepdims=True)
        return self.boxes * _OUTWARDS + _PADDING * longest


def _areas(outwards: Floats) -> Floats:
    """Of boxes whose first two sides are negated. A missing box has none."""
    return np.fmax(outwards[..., 0] + outwards[..., 2], 0) * np.fmax(outwards[..., 1] + outwards[..., 3], 0)


def _both(first: Floats, second: Floats) -> NDArray[np.bool_]:
    return ~np.isnan(first[..., 0] + second[..., 0])
