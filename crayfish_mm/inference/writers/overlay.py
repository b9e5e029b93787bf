"""`--format overlay`: each image, with what was found drawn on it."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from crayfish_mm.common.images import write_jpeg
from crayfish_mm.inference.results import Result
from crayfish_mm.inference.writers.base import Writer
from crayfish_mm.inference.writers.earlier import OVERLAYS

_AT_ONCE = 2


class OverlayWriter(Writer):
    def planned(self) -> Iterable[Path]:
        return map(_overlay_name, self.job.images.values())

    def start(self, folder: Path, files: ExitStack) -> None:
        super().start(folder, files)
        self._pool = files.enter_context(ThreadPoolExecutor(_AT_ONCE))
        self._drawing: deque[Future[None]] = deque()

    def add(self, image: Path, name: Path, result: Result) -> None:
        """Other threads draw, while the network goes on. It waits for them, so only a few pictures are held."""
        result.animals  # noqa: B018 - Computed here, once, and not by two threads together.
        self._drawing.append(self._pool.submit(lambda: write_jpeg(self.folder / _overlay_name(name), result.plot())))
        if len(self._drawing) > _AT_ONCE:
            self._drawing.popleft().result()

    def finish(self) -> dict[str, Any]:
        for each in self._drawing:
            each.result()
        return {}


def _overlay_name(name: Path) -> Path:
    return OVERLAYS / name.with_suffix(".jpg")
