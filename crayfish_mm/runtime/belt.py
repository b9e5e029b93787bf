"""The belt's motion, read from the animals on it, so that the belt itself needs no texture.

Points and shifts are complex numbers, x + iy, in pixels.
"""

import math
from collections import deque

import numpy as np

from crayfish_mm.detection.boxes import Floats
from crayfish_mm.runtime.footprints import Footprints

_SPEED_WINDOW, _MOST_POINTS = 0.7, 256  # Seconds of positions that the velocity is fitted to, and how many at most.
_MOST_SHIFTS, _MOST_PAIRED = 12, 24
_SURE_MATCH = 8.0  # The score of one animal that is found again exactly. One that is not explained costs 1.
_GOOD_IOU, _LEAST_IOU = 0.6, 0.2
_FASTEST_CRAWL = 1.0  # Animals' sizes a second.


class Belt:
    """Where the belt is, and how it moves.

    Attributes:
        offset: Add it to a point of the belt to get that point in the present picture.
        anchor: The offset in the last picture that showed animals. Since then the velocity has carried it on.
        velocity: Pixels a second. None until it has been seen.
        size: The usual diagonal of an animal's trunk, by which all distances are judged.
    """

    def __init__(self, direction: complex | None = None) -> None:
        self.offset = self.anchor = 0j
        self.velocity: complex | None = None
        self.size = 0.0
        self._given_direction, self._travel, self._anchor_time = direction, 0j, 0.0
        self._positions: deque[tuple[float, complex]] = deque(maxlen=_MOST_POINTS)

    @property
    def direction(self) -> complex | None:
        """Of travel, with length 1. None until the belt has moved by half an animal."""
        known = abs(self._travel) > self.size / 2
        return self._given_direction or (self._travel / abs(self._travel) if known else None)

    def expected(self, time: float) -> complex:
        return self.anchor + (self.velocity or 0) * (time - self._anchor_time)

    def locate(self, known: Footprints, seen: Footprints, time: float, width: int, height: int) -> complex:
        """The offset at which the `known` animals, on the belt, best explain those `seen` in a picture.

        Frames may be missing and the speed may have changed, so each way to pair two animals is a candidate.
        """
        if len(seen):
            largest = float(seen.sizes.max())
            self.size = max(0.98 * self.size + 0.02 * largest, min(largest, 1.5 * self.size or largest))
        expected = self.expected(time)
        if not len(known) or not len(seen):
            return expected
        iou, share = known.moved(expected).overlaps(seen)
        if np.mean(((iou > _GOOD_IOU) & (share > 0.5)).any(axis=0)) > 0.6:
            return expected

        def score(offset: complex) -> float:
            here = known.moved(offset)
            iou, share = here.overlaps(seen)
            gains = iou**3 * share
            mutual = (gains == gains.max(axis=0)) & (gains == gains.max(axis=1, keepdims=True))
            vanished = (here.shares_inside(width, height) > 0.9) & (iou.max(axis=1) < _LEAST_IOU)
            before = seen.moved(self.anchor - offset).shares_inside(width, height)
            appeared = (before > 0.9) & ~seen.cut[:, 0].any(axis=1) & (iou.max(axis=0) < _LEAST_IOU)
            found = _SURE_MATCH * gains[mutual].sum() - vanished.sum() - appeared.sum()
            return float(found - self._surprise(np.array(offset), expected))

        in_view = known[np.flatnonzero(known.moved(self.anchor).shares_inside(width, height))]
        return max([expected, *self._candidates(in_view, seen, expected)], key=score)

    def move_to(self, offset: complex, time: float, measured: bool, carried: bool) -> None:
        """Record a picture that shows animals.

        Args:
            measured: Some of them had been seen before.
            carried: They are surely moved by the belt. Otherwise, only a move too fast for a crawl gives a direction.
        """
        if measured and (carried or self.direction or abs(self.velocity or 0) > _FASTEST_CRAWL * self.size):
            step = offset - self.anchor
            self._travel = self._travel * math.exp(-abs(step) / (10 * self.size or 1)) + step
        if not measured:
            self._positions.clear()
        self.offset = self.anchor = offset
        self._anchor_time = time
        self._positions.append((time, offset))
        while len(self._positions) > 2 and self._positions[0][0] < time - _SPEED_WINDOW:
            self._positions.popleft()
        times, offsets = np.array(self._positions).T
        times = times.real - times.real.mean()
        if (spread := times @ times) > 1e-6:
            self.velocity = complex(times @ (offsets - offset) / spread)

    def _candidates(self, known: Footprints, seen: Footprints, expected: complex) -> list[complex]:
        """The offsets that put a known animal on a seen one: those that most pairs agree on and that surprise least."""
        rows, columns = np.indices((len(known), len(seen)))[:, :_MOST_PAIRED].reshape(2, -1)
        shifts = known[rows].moved(expected).shifts_to(seen[columns])
        offsets = expected + np.nan_to_num(shifts) @ np.array([1, 1j])
        surprise = self._surprise(offsets, expected)
        cells = np.round(offsets / (0.15 * self.size))
        _, cell, votes = np.unique(cells, return_inverse=True, return_counts=True)
        order = np.argsort(surprise - 2 * votes[cell])[:_MOST_SHIFTS]
        return offsets[order[np.isfinite(surprise[order])]].tolist()

    def _surprise(self, offsets: np.ndarray, expected: complex) -> Floats:
        """How unlikely each offset is. A belt may stop or hurry at any time, but does not jump aside or backwards."""
        moves = offsets - self.anchor
        if self.velocity is None or not (direction := self.direction):
            return np.abs(offsets - expected) / self.size
        travel = (expected - self.anchor) / direction
        along, across = (moves / direction).real, (moves / direction).imag
        cost = np.log1p(((along - travel.real) / (0.15 * self.size + 0.5 * abs(travel))) ** 2)
        cost += (across / (0.12 * self.size + 0.08 * np.abs(along))) ** 2
        return np.where(along < min(2 * travel.real, 0) - 0.3 * self.size, np.inf, cost)
