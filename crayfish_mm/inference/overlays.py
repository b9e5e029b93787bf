"""Pictures of results."""

from pathlib import Path

from crayfish_mm.runtime.draw import draw_instances
from crayfish_mm.runtime.images import ImageSource, Photo, read_image, write_jpeg
from crayfish_mm.runtime.preprocess import Frame
from crayfish_mm.runtime.results import Result

_LONG_SIDES = (640, 2048)


def write_overlay(path: Path, source: ImageSource, result: Result) -> None:
    """Small images are enlarged so that tags can be read, and large ones reduced."""
    long_side = min(max(result.width, result.height, _LONG_SIDES[0]), _LONG_SIDES[1])
    photo = read_image(source, long_side * 3 // 4)
    if not _LONG_SIDES[0] <= max(photo.pixels.shape) <= _LONG_SIDES[1]:
        pixels = Frame.fit(photo.width, photo.height, long_side, "letterbox").resize(photo.pixels)
        photo = Photo(pixels, photo.width, photo.height)
    picture = draw_instances(photo, result.labels, result.boxes, result.pieces, result.scores.tolist(), result.classes)
    write_jpeg(path, picture)
