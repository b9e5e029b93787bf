"""`crayfish stream`: frames in, a line of JSON for each animal and each fault out."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from crayfish_mm.animals.draw import draw_animals
from crayfish_mm.animals.sexing import ratio_of
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import explaining_full_disk
from crayfish_mm.common.images import Photo
from crayfish_mm.inference.predictor import Predictor
from crayfish_mm.inference.zoom import SteadyZoom
from crayfish_mm.runtime.frames import VideoFrame
from crayfish_mm.runtime.sightings import Sighting, Views
from crayfish_mm.runtime.sources import Source
from crayfish_mm.runtime.tracking import Tracker
from crayfish_mm.runtime.video import Fault, VideoWriter

type Event = dict[str, Any]

_STATUS_SECONDS = 5.0
_FEWEST_VIEWS = 3


class Stream:
    """`Stream(predictor, open_source("belt.mp4"), print).run()` passes each event to `print`, and returns the last.

    Args:
        mm_per_pixel: The frames' scale, if it is not the predictor's.
        video: Receives each processed frame, annotated.
        every_frame: Add an event for each processed frame, with the animals in view.
    """

    def __init__(
        self,
        predictor: Predictor,
        source: Source,
        emit: Callable[[Event], None],
        mm_per_pixel: float | None = None,
        video: VideoWriter | None = None,
        every_frame: bool = False,
    ) -> None:
        self._predictor, self._source, self._emit, self._video = predictor, source, emit, video
        predictor.measurer.uniform(mm_per_pixel)  # Refuses a bad scale before the first frame.
        self._scale, self._every_frame = mm_per_pixel, every_frame
        self._rule, self._tracker = predictor.sex_rule, Tracker()
        self._counts = Counter(frames=0, animals=0, fragments=0, strays=0, errors=0, truncated=0)
        self._sexes: Counter[str] = Counter()
        self._frame: int | None = None
        self._camera = SteadyZoom()
        self._next_status, self._down = 0.0, False

    def run(self) -> Event:
        """However it ends, the animals still in view are reported, and then the totals."""
        source, reason = self._source, "failed"
        self._event("start", source=source.name, live=source.live, classes=list(self._predictor.card.classes))
        try:
            with closing(source.read()) as feed:
                for item in feed:
                    if isinstance(item, Fault):
                        self._fault(item)
                    else:
                        self._process(item)
            reason = "stopped" if source.stopped else "failed" if source.failure else "finished"
        finally:
            self._report(self._tracker.end_all(), cut_short=True)
            ratio = {"sex_ratio": asdict(ratio_of(self._sexes))} if self._rule else {}
            end = self._event("end", reason=reason, **self._totals(), **ratio)
        return end

    def _process(self, frame: VideoFrame) -> None:
        self._frame, when = frame.number, {"frame": frame.number, "time": frame.time}
        if self._down:
            self._down = False
            self._event("reconnected", **when)
        try:
            result = self._predictor(frame.pixels, mm_per_pixel=self._scale, camera=self._camera)
        except CrayfishError as error:
            self._fault(Fault(str(error), lost=False))
            raise
        if result.truncated and not self._counts["truncated"]:
            self._event("warning", **when, message=result.truncation)
        self._counts["truncated"] += result.truncated
        sightings = [Sighting(animal, frame.number, frame.time) for animal in result.animals]
        numbers = self._tracker.update(sightings)
        self._counts["frames"] += 1
        if self._every_frame:
            seen = [{"track": n, **view.to_dict()} for n, view in zip(numbers, sightings, strict=True)]
            self._event("frame", **when, in_view=seen)
        self._report(self._tracker.gone(), cut_short=False)
        if frame.time >= self._next_status:
            self._next_status = frame.time + _STATUS_SECONDS
            self._event("status", **when, width=result.width, height=result.height, **self._totals())
        if self._video:
            photo = Photo(frame.pixels, result.width, result.height)
            self._video.write(draw_animals(photo, result, result.animals, numbers), frame.time)

    def _fault(self, fault: Fault) -> None:
        self._counts["errors"] += 1
        self._event("error", source=self._source.name, message=fault.message)
        if fault.lost:  # The belt moves on unseen, so no track can be continued.
            self._down = True
            self._report(self._tracker.end_all(), cut_short=True)

    def _report(self, tracks: Sequence[Views], cut_short: bool) -> None:
        for views in tracks:
            in_view = cut_short and views.last_frame == self._frame
            if views.count < _FEWEST_VIEWS and not in_view:
                self._counts["strays"] += 1
                continue
            best = views.best(self._rule)
            kind = "animal" if views.whole >= min(_FEWEST_VIEWS, views.count) else "fragment"
            record = replace(best, animal=self._predictor.measurer.graded(best.animal)).to_dict()
            self._counts[f"{kind}s"] += 1
            if self._rule:
                self._sexes[record["sex"]] += 1
            span = {"first_frame": views.first_frame, "last_frame": views.last_frame, "views": views.count}
            number = self._tracker.number(views)
            self._event(kind, frame=best.frame, time=best.time, track=number, **span, cut_short=in_view, **record)

    def _totals(self) -> dict[str, int]:
        return {**self._counts, "dropped": self._source.dropped}

    def _event(self, kind: str, **values: Any) -> Event:
        clock = datetime.now(UTC).isoformat(timespec="milliseconds")
        event = {"event": kind, "frame": self._frame, "time": self._source.time(), "clock": clock, **values}
        event["time"] = round(event["time"], 3)
        self._emit(event)
        return event


def check_log(path: Path | None, append: bool) -> None:
    """Refuse a file whose content would be lost or spoilt."""
    if path and path.is_dir():
        raise CrayfishError(f"{path}: is a folder; --out takes a file, such as {path / 'animals.jsonl'}")
    if path and path.is_file() and path.stat().st_size:
        if not append:
            raise CrayfishError(f"{path}: already exists; give another --out, or --append to add to it")
        with path.open("rb") as file:
            if file.read(9) != b'{"event":':
                raise CrayfishError(f"{path}: was not written by `crayfish stream`, so --append would spoil it")


@contextmanager
def event_log(path: Path | None) -> Iterator[Callable[[Event], None]]:
    """Yield a function that adds a line to `path`, or to standard output, and hands it to the system at once."""
    if path is None:
        yield lambda event: print(json.dumps(event), file=sys.stdout, flush=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with explaining_full_disk(path), path.open("a", encoding="utf-8") as file:
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as old:
                old.seek(-1, 2)
                file.write("" if old.read() == b"\n" else "\n")  # A power cut may have left half a line.
        yield lambda event: print(json.dumps(event), file=file, flush=True)
