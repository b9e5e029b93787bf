"""Following animals on a belt, so that each is counted once.

Animals are remembered by their place on the belt, where they hardly move. So they are found again after dropped
frames, a covered lens or a camera's outage. Where that cannot be sure, the tracker says so.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from crayfish_mm.detection.boxes import best_matching
from crayfish_mm.runtime.belt import Belt
from crayfish_mm.runtime.footprints import Footprints
from crayfish_mm.runtime.sightings import Sighting, ViewQuality, Views

FEWEST_VIEWS = 3
"""That make an animal, unless frames are so far apart that it cannot have as many."""

_LEAST_IOU, _LEAST_IOU_WHEN_LOST, _SAME_ANIMAL = 0.2, 0.35, 0.5
_PATIENCE = 15  # Frames without a view, after which a track is reported.
_MEMORY = 300  # Frames that show other animals but not this one, after which its place is forgotten.
_MOST_TRACKS = 2000
_GAP = 1.0  # Seconds without a view of the belt, in which a stopped belt may have run.


@dataclass(eq=False)
class Track:
    """One animal, or something that may prove to be one.

    Attributes:
        place: On the belt. `first_centre` is where it was first seen there.
        entered: It came in over the picture's edge.
        latest: Its last view that is no fragment, if there is one, and `latest_offset` is the belt's offset then.
        counted: It has been seen often enough to be an animal. That is never taken back.
        reported: It has been handed over as gone. It is still recognised, so that it is not counted again.
        unsure: It may be an animal that has been counted before.
        missed: Frames since its last view, and `overlooked` those of them that showed other animals.
        longest_step: The furthest that the belt has moved between two frames since it came, as a share of the view.
    """

    place: Footprints
    views: Views
    latest: Sighting
    latest_offset: complex
    first_centre: complex
    entered: bool
    number: int | None = None
    counted: bool = False
    reported: bool = False
    unsure: bool = False
    missed: int = 0
    overlooked: int = 0
    longest_step: float = 0

    @property
    def middle(self) -> complex:
        """On the belt: halfway between its head and its tail, or the middle of its box if those are not both seen."""
        axis = self.latest.animal.axis
        if axis and self.latest.quality > ViewQuality.AT_EDGE:
            return (complex(*axis[0]) + complex(*axis[-1])) / 2 - self.latest_offset
        return complex(self.place.centres[0])


@dataclass
class Update:
    """What one frame brought: each sighting's track number, the tracks that are gone, and why the count is unsure."""

    numbers: list[int | None]
    gone: list[Track] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


class Tracker:
    """`direction` is that of the belt's travel, if it is known beforehand.

    Attributes:
        blind: The view has been hidden for so long that animals may be passing unseen.
    """

    def __init__(self, direction: complex | None = None) -> None:
        self.belt, self.tracks = Belt(direction), list[Track]()
        self._numbers = itertools.count(1)
        self.blind = self._vanished = self._was_covered = False
        self._last_view: float | None = None
        self._hidden_from: tuple[float, complex] | None = None

    def update(
        self, sightings: Sequence[Sighting], seen: Footprints, time: float, size: tuple[int, int], covered: bool
    ) -> Update:
        """Take one frame's animals. `seen` are their footprints, and `covered` says that the belt cannot be seen."""
        width, height = size
        belt, known = self.belt, self._places()
        before, expected = belt.offset, belt.expected(time)
        offset = belt.locate(known, seen, time, width, height)
        pairs = self._pairs(known.moved(offset), seen)
        if pairs:
            rows, columns = map(list, zip(*pairs, strict=True))
            offset += _typical_shift(known[rows].moved(offset), seen[columns])
        belt.offset = offset
        if sightings:
            belt.move_to(offset, time, measured=bool(pairs), carried=self._are_carried([row for row, _ in pairs]))

        owners = self._assign(sightings, seen, pairs)
        direction = belt.direction or 1
        view = abs(direction.real) * width + abs(direction.imag) * height
        update = Update([self.number(each) if each and each.views.count > 1 else None for each in owners])
        shares = self._places().moved(offset).shares_inside(width, height)
        missing = any(each.counted and each.missed and share > 0.9 for each, share in zip(self.tracks, shares))  # noqa: B905
        # Animals that vanish from the middle of the view show a cover too, even one of the belt's own colour.
        self._vanished = not sightings and (missing or self._vanished) and not (self._was_covered and not covered)
        hidden, self._was_covered = covered or self._vanished, covered
        after_gap = self._last_view is not None and time - self._last_view > _GAP and not (hidden or self.blind)
        # So much of the belt can go by without an animal showing its head.
        if max(abs(offset - before), abs(expected - before)) > view - belt.size / 4:
            update.doubts.append("the belt moved further than the view between two frames, so animals may be missed")
        elif after_gap and (missing or self._hidden_from) and not pairs:
            update.doubts.append("no animal was found again after a gap, so others may have passed")
        update.doubts += self._watch_for_cover(hidden, time, view)

        for track, share in zip(list(self.tracks), shares.tolist(), strict=True):
            track.longest_step = max(track.longest_step, abs(offset - before) / view)
            if not track.counted and self._is_animal(track, time):
                track.counted = True
                if track.unsure:
                    update.doubts.append(f"track {self.number(track)} may be an animal that was counted before")
            if track.missed and not track.reported and (not share or track.missed > _PATIENCE):
                track.reported = True
                update.gone.append(track)
        self._forget(width, height)
        return update

    def number(self, track: Track) -> int:
        track.number = track.number or next(self._numbers)
        return track.number

    def hand_over(self, only_counted: bool) -> list[Track]:
        """The tracks that have not been reported yet, when no more frames may come."""
        tracks = [each for each in self.tracks if not each.reported and (each.counted or not only_counted)]
        for track in tracks:
            track.reported = True
        return tracks

    def _is_animal(self, track: Track, time: float) -> bool:
        least = 2 if track.latest.animal.doubts else 1
        if track.views.whole < min(max(int(0.33 / max(track.longest_step, 0.01)), least), FEWEST_VIEWS):
            return False
        # What lies on a counted animal is another one only if both are seen whole in one frame.
        counted = [each for each in self.tracks if each.counted]
        iou, _ = Footprints.joined([each.place for each in counted]).overlaps(track.place)
        under = [each for each, overlap in zip(counted, iou[:, 0], strict=True) if overlap > _LEAST_IOU_WHEN_LOST]
        return not under or all(each.latest.is_whole and each.latest.time == time for each in (track, *under))

    def _places(self) -> Footprints:
        return Footprints.joined([track.place for track in self.tracks])

    def _pairs(self, known: Footprints, seen: Footprints) -> list[tuple[int, int]]:
        if not len(known) or not len(seen):
            return []
        iou, _ = known.overlaps(seen)
        least = np.array([[_LEAST_IOU_WHEN_LOST if each.missed > _PATIENCE else _LEAST_IOU] for each in self.tracks])
        preference = np.array([[0.15 * each.counted] for each in self.tracks])
        return best_matching(np.where(iou > least, iou + preference, 0))[0]

    def _assign(
        self, sightings: Sequence[Sighting], seen: Footprints, pairs: Sequence[tuple[int, int]]
    ) -> list[Track | None]:
        """Give each sighting to its track, or start one for it."""
        offset, places = self.belt.offset, seen.moved(-self.belt.offset)
        owners: list[Track | None] = [None] * len(sightings)
        iou, _ = self._places().overlaps(places)
        for track in self.tracks:
            track.missed += 1
            track.overlooked += bool(sightings)
        for row, column in pairs:
            track = owners[column] = self.tracks[row]
            track.place, track.missed, track.overlooked = places[[column]].completed_by(track.place), 0, 0
            track.views.add(sightings[column])
            if sightings[column].is_whole or not track.latest.is_whole:
                track.latest, track.latest_offset = sightings[column], offset
        # The halves of one animal are sometimes found apart. They must not become two tracks.
        rows, columns = ([pair[side] for pair in pairs] for side in (0, 1))
        absorbed = (iou[:, columns] > _SAME_ANIMAL).any(axis=1)
        repeated = (iou[rows] > _SAME_ANIMAL).any(axis=0)
        self.tracks = [
            track
            for track, gone in zip(self.tracks, absorbed, strict=True)
            if track.counted or not (track.missed and gone)
        ]
        lost = Footprints.joined([each.place for each in self.tracks if each.counted and each.missed])
        for column, sighting in enumerate(sightings):
            if not owners[column] and not (repeated[column] and not sighting.is_whole):
                at_edge, centre = bool(seen.cut[column, 0].any()), complex(places.centres[column])
                entered = at_edge and self._last_view is not None
                track = owners[column] = Track(
                    places[[column]], Views(sighting.frame), sighting, offset, centre, entered
                )
                track.views.add(sighting)
                near = np.abs(lost.centres - centre) < self.belt.size / 2
                track.unsure = bool(near.any()) and not at_edge
                self.tracks.append(track)
        return owners

    def _are_carried(self, rows: Sequence[int]) -> bool:
        """Whether the belt moves these tracks, since they came in or keep together. A lone animal may be crawling."""
        tracks = [self.tracks[row] for row in rows]
        together = all(abs(each.place.centres[0] - each.first_centre) < self.belt.size / 4 for each in tracks)
        return any(each.entered for each in tracks) or (len(tracks) > 1 and together)

    def _watch_for_cover(self, hidden: bool, time: float, view: float) -> list[str]:
        """Doubts the count once, when the belt may have moved by a whole view while it was hidden."""
        if not hidden:
            self._last_view, self._hidden_from, self.blind = time, None, False
            return []
        since, start = self._hidden_from = self._hidden_from or (time, self.belt.offset)
        passed = time - since > _GAP if self.belt.velocity is None else abs(self.belt.offset - start) > view
        if self.blind or not passed:
            return []
        self.blind = True
        return ["the view seems to be covered, so animals may be passing unseen"]

    def _forget(self, width: int, height: int) -> None:
        middle, reach = complex(width, height) / 2 - self.belt.anchor, 1.5 * abs(complex(width, height))
        near = np.abs(self._places().centres - middle) < reach
        self.tracks = [
            track
            for track, is_near in zip(self.tracks, near, strict=True)
            if not track.reported or (track.counted and is_near and track.overlooked < _MEMORY)
        ][-_MOST_TRACKS:]


def _typical_shift(known: Footprints, seen: Footprints) -> complex:
    """The median move of these pairs. Animals that are clear of the edge are outlined best, so they come first."""
    shifts, whole = known.shifts_to(seen), ~(known.cut | seen.cut).any(axis=(1, 2))
    shifts = shifts[whole] if whole.any() else shifts
    x, y = (float(np.median(each)) if len(each := axis[~np.isnan(axis)]) else 0.0 for axis in shifts.T)
    return complex(x, y)
