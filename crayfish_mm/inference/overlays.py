"""Pictures of results."""

from collections.abc import Sequence
from pathlib import Path

from crayfish_mm.runtime.draw import draw_instances
from crayfish_mm.runtime.images import ImageSource, Photo, Pixels, read_image, write_jpeg
from crayfish_mm.runtime.preprocess import Frame
from crayfish_mm.runtime.results import Result
from crayfish_mm.runtime.sexing import Animal

_LONG_SIDES = (640, 2048)


def write_overlay(path: Path, source: ImageSource, result: Result) -> None:
    """Small images are enlarged so that tags can be read, and large ones reduced."""
    long_side = min(max(result.width, result.height, _LONG_SIDES[0]), _LONG_SIDES[1])
    photo = read_image(source, long_side * 3 // 4)
    if not _LONG_SIDES[0] <= max(photo.pixels.shape) <= _LONG_SIDES[1]:
        pixels = Frame.fit(photo.width, photo.height, long_side, "letterbox").resize(photo.pixels)
        photo = Photo(pixels, photo.width, photo.height)
    if result.animals is None:
        picture = draw_instances(photo, result.labels, result.boxes, result.pieces, list(result.scores), result.classes)
    else:
        picture = _draw_animals(photo, result.animals)
    write_jpeg(path, picture)


def _draw_animals(photo: Photo, animals: Sequence[Animal]) -> Pixels:
    """Each animal's box with its number and answer, and the gonad that the answer rests on."""
    captions = [
        f"#{number} {animal.sex}" + (f": {animal.reason}" if animal.reason else f" {animal.confidence:.2f}")
        for number, animal in enumerate(animals, 1)
    ]
    shown = [(animal.sex, animal.box, caption) for animal, caption in zip(animals, captions, strict=True)]
    shown += [(animal.sex, animal.gonad, " ") for animal in animals if animal.gonad]
    sexes, boxes, texts = zip(*shown, strict=True) if shown else ((), (), ())
    return draw_instances(photo, sexes, boxes, classes=("female", "male"), captions=texts)
