"""`--format overlay`: each image, with what was found drawn on it."""

from collections.abc import Iterable
from pathlib import Path

from crayfish_mm.common.images import write_jpeg
from crayfish_mm.inference.results import Result
from crayfish_mm.inference.writers.base import Writer
from crayfish_mm.inference.writers.earlier import OVERLAYS


class OverlayWriter(Writer):
    def planned(self) -> Iterable[Path]:
        return map(_overlay_name, self.job.images.values())

    def add(self, image: Path, name: Path, result: Result) -> None:
        write_jpeg(self.folder / _overlay_name(name), result.plot())


def _overlay_name(name: Path) -> Path:
    return OVERLAYS / name.with_suffix(".jpg")
