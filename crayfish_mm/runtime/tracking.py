"""Following animals from frame to frame, with Norfair's Kalman filters on their boxes."""

import itertools
from collections.abc import Sequence

import norfair
import numpy as np
from norfair.distances import VectorizedDistance

from crayfish_mm.detection.boxes import Floats, box_iou
from crayfish_mm.runtime.sightings import Sighting, Views

_PATIENCE = 15  # Processed frames for which an animal may go unseen.
_LEAST_IOU = 0.25
_MARGIN = 0.25  # Boxes are widened by this share of their long side: a new track does not know the belt's speed yet.


class Tracker:
    """Collects each animal's views, and hands them over once it has gone."""

    def __init__(self) -> None:
        self._norfair = norfair.Tracker(
            "iou",
            1 - _LEAST_IOU,
            hit_counter_max=_PATIENCE,
            initialization_delay=1,
            past_detections_length=0,
            filter_factory=norfair.OptimizedKalmanFilterFactory(Q=0.5, pos_variance=4, vel_variance=100),
        )
        # Its own IoU logs a warning whenever a box that shrank at the picture's edge is carried on past nothing.
        self._norfair.distance_function = VectorizedDistance(_distances)
        self._open: dict[int | None, Views] = {}
        self._numbers = itertools.count(1)

    def update(self, sightings: Sequence[Sighting]) -> list[int | None]:
        """Each sighting's track number, which a track gets with its second view."""
        boxes = np.array([sighting.animal.box for sighting in sightings], float).reshape(-1, 2, 2)
        boxes += _MARGIN * (boxes[:, 1:] - boxes[:, :1]).max(axis=2, keepdims=True) * [[-1], [1]]
        self._norfair.update([norfair.Detection(box, data=index) for index, box in enumerate(boxes)])
        numbers: list[int | None] = [None] * len(sightings)
        for track in self._norfair.tracked_objects:
            if track.last_detection.age == track.age:
                index = track.last_detection.data
                views = self._open.setdefault(track.initializing_id, Views(sightings[index].frame))
                views.add(sightings[index])
                numbers[index] = self.number(views) if views.count > 1 else None
        return numbers

    def number(self, views: Views) -> int:
        views.track = views.track or next(self._numbers)
        return views.track

    def gone(self) -> list[Views]:
        """The tracks that have ended since the last call."""
        alive = {track.initializing_id for track in self._norfair.tracked_objects}
        return [self._open.pop(key) for key in list(self._open) if key not in alive]

    def end_all(self) -> list[Views]:
        self._norfair.tracked_objects = []
        return self.gone()


def _distances(seen: Floats, expected: Floats) -> Floats:
    return 1 - box_iou(seen, np.hstack([expected[:, :2], np.maximum(expected[:, 2:], expected[:, :2] + 1)]))
