"""`crayfish stream`: frames in, an event for each animal and each fault out."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from crayfish_mm.animals.draw import draw_animals
from crayfish_mm.animals.record import Animal
from crayfish_mm.animals.sexing import ratio_of
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import Photo, Pixels
from crayfish_mm.common.prefetch import prefetch
from crayfish_mm.inference.predictor import Loaded, Predictor
from crayfish_mm.inference.results import Result
from crayfish_mm.inference.zoom import SteadyZoom
from crayfish_mm.runtime.cover import CoverDetector
from crayfish_mm.runtime.footprints import Footprints
from crayfish_mm.runtime.frames import VideoFrame
from crayfish_mm.runtime.sightings import Sighting
from crayfish_mm.runtime.sources import Source
from crayfish_mm.runtime.tracking import FEWEST_VIEWS, Track, Tracker
from crayfish_mm.runtime.video import Fault, VideoWriter

type Event = dict[str, Any]

_STATUS_SECONDS = 5.0
_SMALLEST_REGION = 32
_UNSURE = "may be counted twice"


@dataclass(frozen=True)
class TrackedFrame:
    """A frame, with what was found in it.

    Attributes:
        corner: Where the region starts, as x + iy. `result` and the tracker's places are in pixels of the region.
        numbers: The track of each of the result's animals.
    """

    frame: VideoFrame
    corner: complex
    result: Result
    numbers: Sequence[int | None]

    @property
    def pixels(self) -> Pixels:
        """The region's."""
        left, top = int(self.corner.real), int(self.corner.imag)
        return self.frame.pixels[top : top + self.result.height, left : left + self.result.width]

    def plot(self) -> Pixels:
        photo = Photo(self.pixels, self.result.width, self.result.height)
        return draw_animals(photo, self.result, self.result.animals, self.numbers)


type Decider = Callable[["Stream", TrackedFrame], Iterable[Event]]


class Stream:
    """`Stream(predictor, open_source("belt.mp4"), print).run()` passes each event to `print`, and returns the last.

    Args:
        mm_per_pixel: The frames' scale, if it is not the predictor's.
        video: Receives each processed frame, annotated.
        every_frame: Add an event for each processed frame, with the animals in view.
        region: The part of each frame to look at, as x1, y1, x2, y2 in pixels. Points stay those of the whole frame.
        direction: Of the belt's travel, as x + iy. By default it is found from the animals.
        trigger: Gives the decisions that are due in a frame; see `line.trigger.Trigger`.
        watchers: Each is called with every processed frame, and must return at once.
    """

    def __init__(
        self,
        predictor: Predictor,
        source: Source,
        emit: Callable[[Event], None],
        mm_per_pixel: float | None = None,
        video: VideoWriter | None = None,
        every_frame: bool = False,
        *,
        region: Sequence[int] | None = None,
        direction: complex | None = None,
        trigger: Decider | None = None,
        watchers: Sequence[Callable[[TrackedFrame], None]] = (),
    ) -> None:
        self._predictor, self.source, self._emit, self.video = predictor, source, emit, video
        predictor.measurer.uniform(mm_per_pixel)  # Refuses a bad scale before the first frame.
        if region and (min(region) < 0 or min(region[2] - region[0], region[3] - region[1]) < _SMALLEST_REGION):
            raise CrayfishError(f"the region is X1 Y1 X2 Y2 in pixels, at least {_SMALLEST_REGION} wide and high")
        self._scale, self._every_frame, self._region = mm_per_pixel, every_frame, region
        self._corner = complex(*region[:2]) if region else 0j
        self._rule, self._trigger, self._watchers = predictor.sex_rule, trigger, watchers
        self.tracker, self._cover = Tracker(direction), CoverDetector()
        self._counts = Counter(frames=0, animals=0, uncertain=0, fragments=0, strays=0, errors=0, truncated=0)
        self._counts.update({"decisions": 0, "late": 0} if trigger else {})
        self._sexes: Counter[str] = Counter()
        self._frame: int | None = None
        self._in_view: list[dict[str, Any]] = []
        self._camera = SteadyZoom()
        self._next_status, self._down = 0.0, False

    def run(self) -> Event:
        """However it ends, the animals still in view are reported, and then the totals."""
        source, reason = self.source, "failed"
        self.event("start", source=source.name, live=source.live, classes=list(self._predictor.card.classes))
        try:
            # The network runs on the next frame, in another thread, while this one measures and tracks.
            with (
                closing(source.read()) as feed,
                closing(prefetch(lambda _: self._look(next(feed, None)), itertools.count(), ahead=1)) as looks,
            ):
                try:
                    while (look := next(looks).result()) is not None:
                        self._fault(look) if isinstance(look, Fault) else self._process(*look)
                except BaseException as error:
                    source.stopped = True  # Or that thread might wait for a camera for ever.
                    if isinstance(error, CrayfishError):
                        self._fault(Fault(str(error), lost=False))
                    raise
            reason = "stopped" if source.stopped else "failed" if source.failure else "finished"
        finally:
            self._report(self.tracker.hand_over(only_counted=False), cut_short=True)
            ratio = {"sex_ratio": asdict(ratio_of(self._sexes))} if self._rule else {}
            end = self.event("end", reason=reason, **self.totals(), **ratio)
        return end

    def best_view(self, track: Track) -> Sighting:
        """What a track's views so far come to, with its grade."""
        best = track.views.best(self._rule)
        animal = replace(best.animal, doubts=(*best.animal.doubts, _UNSURE)) if track.unsure else best.animal
        return replace(best, animal=self._predictor.measurer.graded(animal))

    def totals(self) -> dict[str, int]:
        return {**self._counts, "dropped": self.source.dropped}

    def event(self, kind: str, **values: Any) -> Event:
        clock = datetime.now(UTC).isoformat(timespec="milliseconds")
        event = {"event": kind, "frame": self._frame, "time": self.source.time(), "clock": clock, **values}
        event["time"] = round(event["time"], 3)
        self._emit(event)
        return event

    def _look(self, item: VideoFrame | Fault | None) -> tuple[VideoFrame, Result | None] | Fault | None:
        if not isinstance(item, VideoFrame):
            return item
        if item.repeated:
            return item, None
        image = self._cropped(item.pixels, *self._region) if self._region else item.pixels
        return item, self._predictor(image, mm_per_pixel=self._scale, camera=self._camera)

    def _cropped(self, pixels: Pixels, x1: int, y1: int, x2: int, y2: int) -> Loaded:
        """The scale is the whole frame's, since a marker may lie beside the belt."""
        if x2 > pixels.shape[1] or y2 > pixels.shape[0]:
            raise CrayfishError(f"the region does not lie within the picture of {pixels.shape[1]} x {pixels.shape[0]}")
        scale, photo = (
            self._predictor.load(pixels).scale,
            Photo(np.ascontiguousarray(pixels[y1:y2, x1:x2]), x2 - x1, y2 - y1),
        )
        return Loaded(photo, photo, scale and scale.cropped(self._corner))

    def _process(self, frame: VideoFrame, result: Result | None) -> None:
        """A repeated frame has no `result`. To the tracker it is a gap, since the belt may have moved on."""
        self._frame, when = frame.number, {"frame": frame.number, "time": frame.time}
        self._counts["frames"] += 1
        if self._down:
            self._down = False
            self.event("reconnected", **when)
        if result is not None:
            self._track(frame, result, when)
        if self._every_frame:
            self.event("frame", **when, in_view=self._in_view)
        if frame.time >= self._next_status:
            self._next_status = frame.time + _STATUS_SECONDS
            self.event("status", **when, width=frame.pixels.shape[1], height=frame.pixels.shape[0], **self.totals())

    def _track(self, frame: VideoFrame, result: Result, when: dict[str, Any]) -> None:
        sightings = [Sighting(animal, frame.number, frame.time) for animal in result.animals]
        untracked, size = TrackedFrame(frame, self._corner, result, ()), (result.width, result.height)
        covered = self._cover.is_covered(untracked.pixels, shows_animals=bool(sightings))
        update = self.tracker.update(sightings, Footprints.of(result.animals, result), frame.time, size, covered)
        tracked = replace(untracked, numbers=update.numbers)
        for decision in self._trigger(self, tracked) if self._trigger else ():
            self._counts.update(decisions=1, late=int(decision["late"]))
            self.event("decision", **when, **decision)
        for message in update.doubts:
            self._counts["uncertain"] += 1
            self.event("uncertain", **when, message=message)
        if result.truncated and not self._counts["truncated"]:
            self.event("warning", **when, message=result.truncation)
        self._counts["truncated"] += result.truncated
        if self._every_frame:
            self._in_view = [
                {"track": n, **self._record(each)} for n, each in zip(update.numbers, result.animals, strict=True)
            ]
        self._report(update.gone, cut_short=False)
        for watcher in self._watchers:
            watcher(tracked)
        if self.video:
            try:
                self.video.write(tracked.plot(), frame.time)
            except OSError as error:  # A full disk must not stop the line.
                self.video = None
                self.event("warning", **when, message=f"the annotated video ends here: {error.strerror}")

    def _fault(self, fault: Fault) -> None:
        self._counts["errors"] += 1
        self.event("error", source=self.source.name, message=fault.message, lost=fault.lost)
        if fault.lost and self._down:  # It did not come back at once, so the log should not wait for it.
            self._report(self.tracker.hand_over(only_counted=True), cut_short=True)
        self._down |= fault.lost

    def _report(self, tracks: Sequence[Track], cut_short: bool) -> None:
        for track in tracks:
            views, in_view = track.views, cut_short and not track.missed
            if not track.counted and views.count < FEWEST_VIEWS and not in_view:
                self._counts["strays"] += 1
                continue
            best = self.best_view(track)
            kind = "animal" if track.counted or (in_view and views.whole == views.count) else "fragment"
            self._counts[f"{kind}s"] += 1
            if self._rule:
                self._sexes[str(best.animal.sex)] += 1
            span = {"first_frame": views.first_frame, "last_frame": views.last_frame, "views": views.count}
            when = {"frame": best.frame, "time": best.time, "track": self.tracker.number(track)}
            self.event(kind, **when, **span, cut_short=in_view, **self._record(best.animal))

    def _record(self, animal: Animal) -> dict[str, Any]:
        return animal.placed_as(animal, self._corner).to_event() if self._corner else animal.to_event()
