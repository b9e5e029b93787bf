"""One decision for each animal, as it crosses a line across the belt."""

import cmath
import math
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any
from weakref import WeakSet

import numpy as np

from crayfish_mm.animals.scale import Scale, checked_size
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.inference.stream import Event, Stream, TrackedFrame
from crayfish_mm.line.lanes import REJECT, Lanes
from crayfish_mm.runtime.tracking import Track

MAX_AGE = 1.0

_STANDING = 0.05  # Animals' sizes a second. A slower belt brings nothing to the gate at a time that can be told.
_LONGEST_WAIT = 3600.0


class Trigger:
    """Give this to a `Stream`.

    Args:
        share: Where the line lies, from 0 where the belt enters the view to 1 where it leaves.
        gate: How far the gate lies after the line, in the animals' unit.
        lanes: By default, animals without doubts go to the lane `accept`.
        max_age: Seconds for which a decision is fresh, if there is no arrival at a gate to go by.
    """

    def __init__(
        self, share: float, gate: float | None = None, lanes: Lanes | None = None, max_age: float = MAX_AGE
    ) -> None:
        if not 0 <= share <= 1:
            raise CrayfishError(f"the trigger is a share of the way through the view, from 0 to 1, not {share}")
        if not 0 < max_age <= _LONGEST_WAIT:
            raise CrayfishError(f"--max-age must be above 0 and at most {_LONGEST_WAIT:g} seconds, not {max_age}")
        self.share, self._gate, self._max_age = share, checked_size(gate, "--gate"), max_age
        self._lanes = lanes or Lanes.accepting_all()
        self._decided = WeakSet[Track]()
        self._sequence = 0

    def line(self, direction: complex, width: int, height: int) -> float:
        """How far along `direction` the line lies from the view's top left corner."""
        corners = (np.array([0, width, 1j * height, width + 1j * height]) / direction).real
        return float(corners.min() + self.share * np.ptp(corners))

    def __call__(self, stream: Stream, tracked: TrackedFrame) -> Iterator[Event]:
        belt = stream.tracker.belt
        if not (direction := belt.direction):
            return
        line = self.line(direction, tracked.result.width, tracked.result.height)
        waiting = (track for track in stream.tracker.tracks if track.counted and track not in self._decided)
        places = {track: track.middle + belt.offset for track in waiting}
        for track in sorted(places, key=lambda track: -(places[track] / direction).real):
            if (beyond := (places[track] / direction).real - line) >= 0:
                self._decided.add(track)
                yield self._decision(stream, tracked, track, places[track], beyond * direction)

    def _decision(self, stream: Stream, tracked: TrackedFrame, track: Track, place: complex, beyond: complex) -> Event:
        belt, frame = stream.tracker.belt, tracked.frame
        # Its measures are from its best view, but it may have turned since, so its points are from its last.
        shift = belt.offset - track.latest_offset + tracked.corner
        animal = stream.best_view(track).animal.placed_as(track.latest.animal, shift)
        record, direction, scale = animal.to_event(), belt.direction or 1, tracked.result.scale
        pace = ((belt.velocity or 0j) / direction).real  # Pixels a second.
        per_pixel = _distance(scale, place, place + direction)
        speed = None if per_pixel is None or belt.velocity is None else pace * per_pixel
        until_gate = None
        if self._gate and speed and pace > _STANDING * belt.size:
            until_gate = (self._gate - (_distance(scale, place - beyond, place) or 0)) / speed

        # A file's frames have no age, since its clock stands still while they are worked on.
        age = stream.source.time() - frame.time if stream.source.live else 0
        since_crossing = (
            abs(beyond) / pace if pace > _STANDING * belt.size and track.missed + (abs(beyond) > belt.size) else 0
        )
        left = min(self._max_age - since_crossing if until_gate is None else until_gate, _LONGEST_WAIT) - age
        lane = self._lanes(record) if left > 0 else REJECT
        self._sequence += 1
        return {
            "track": stream.tracker.number(track),
            "sequence": self._sequence,
            "lane": lane,
            "lane_number": self._lanes.number(lane),
            "late": bool(left <= 0),
            "expires": datetime.fromtimestamp(time.time() + left, UTC).isoformat(timespec="milliseconds"),
            "arrival": _rounded(None if until_gate is None else frame.time + until_gate, 3),
            "delay": round(age, 4),
            "position": [round((place + tracked.corner).real, 1), round((place + tracked.corner).imag, 1)],
            "heading": _rounded(_heading(animal.axis), 1),
            "speed": _rounded(speed, 1),
            **record,
        }


def seconds_left(decision: Event) -> float:
    """Until it is too late to act on."""
    return datetime.fromisoformat(decision["expires"]).timestamp() - time.time()


def _distance(scale: Scale | None, start: complex, end: complex) -> float | None:
    """In the animals' unit. None if that is millimetres, but this frame has no scale."""
    if scale is None:
        return abs(end - start)
    return None if scale.homography is None else float(abs(np.diff(scale.to_plane(np.array([start, end])))[0]))


def _heading(axis: Any) -> float | None:
    """Degrees from the picture's x axis towards its y axis, which points down."""
    return math.degrees(cmath.phase(complex(*axis[0]) - complex(*axis[1]))) % 360 if axis else None


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(float(value), digits)
