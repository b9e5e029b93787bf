"""`--keep`: saving frames that the model doubts, with pre-labels, so that it can learn from them."""

import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import replacing
from crayfish_mm.common.images import find_images, write_jpeg
from crayfish_mm.detection.boxes import at_edge
from crayfish_mm.inference.stream import TrackedFrame
from crayfish_mm.inference.writers.labelme import named_instances, prelabel_content
from crayfish_mm.labelling.review import doubt_notes

_PAUSE = 2.0  # Seconds from one kept frame to the next.
_MARGIN = 0.02  # Of the long side. An animal that is just entering is always in doubt, and teaches nothing.


class FrameKeeper:
    """Call it with each frame. It adds frames until `folder` holds `most` pictures, and never deletes one.

    Attributes:
        problem: Why the last frame could not be saved.
    """

    def __init__(self, folder: Path, most: int) -> None:
        if most < 1:
            raise CrayfishError(f"--keep-most must be 1 or more, not {most}")
        folder.mkdir(parents=True, exist_ok=True)
        self.problem: str | None = None
        self._folder, self._room = folder, most - len(find_images(folder))
        self._next_time, self._last_track = 0.0, 0
        self._saving: threading.Thread | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._saving:
            self._saving.join()

    def __call__(self, tracked: TrackedFrame) -> None:
        if self._room < 1 or tracked.frame.time < self._next_time or (self._saving and self._saving.is_alive()):
            return
        result = tracked.result
        margin = _MARGIN * max(result.width, result.height)
        doubted = [
            number
            for animal, number in zip(result.animals, tracked.numbers, strict=True)
            if number and (animal.doubts or animal.reason or animal.doubtful_parts)
            if not at_edge(
                animal.placed_as(animal, -margin * (1 + 1j)).box,
                round(result.width - 2 * margin),
                round(result.height - 2 * margin),
            )
        ]
        if max(doubted, default=0) > self._last_track:  # So a stopped belt gives one frame, and not many alike.
            self._next_time, self._last_track = tracked.frame.time + _PAUSE, max(doubted)
            self._saving = threading.Thread(target=self._save, args=(tracked,), name="keep")
            self._saving.start()

    def _save(self, tracked: TrackedFrame) -> None:
        result = tracked.result
        image = self._folder / f"{datetime.now(UTC):%Y%m%d_%H%M%S_%f}_frame{tracked.frame.number}.jpg"
        found, path = named_instances(result, {name: name for name in result.classes}), image.with_suffix(".json")
        try:
            write_jpeg(image, tracked.pixels)
            self._room -= 1
            with replacing(path) as partial:
                partial.write_bytes(prelabel_content(image, path, result, found, doubt_notes(result)))
        except OSError as error:
            self.problem = error.strerror
