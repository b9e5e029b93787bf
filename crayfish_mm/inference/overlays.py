"""Pictures of results."""

from collections.abc import Sequence
from pathlib import Path

from crayfish_mm.runtime.bodies import SIDES, Body
from crayfish_mm.runtime.draw import Mark, draw_instances
from crayfish_mm.runtime.images import ImageSource, Photo, Pixels, read_image, write_jpeg
from crayfish_mm.runtime.parts import part_roles
from crayfish_mm.runtime.preprocess import Frame
from crayfish_mm.runtime.results import Result
from crayfish_mm.runtime.sexing import Animal
from crayfish_mm.runtime.sightings import Sighting

_LONG_SIDES = (640, 2048)
_WHITE, _RED = (255, 255, 255), (255, 40, 40)

Numbers = Sequence[int | None]


def write_overlay(path: Path, source: ImageSource, result: Result, mm_per_pixel: float | None = None) -> None:
    """Small images are enlarged so that tags can be read, and large ones reduced."""
    long_side = min(max(result.width, result.height, _LONG_SIDES[0]), _LONG_SIDES[1])
    photo = read_image(source, long_side * 3 // 4)
    if not _LONG_SIDES[0] <= max(photo.pixels.shape) <= _LONG_SIDES[1]:
        pixels = Frame.fit(photo.width, photo.height, long_side, "letterbox").resize(photo.pixels)
        photo = Photo(pixels, photo.width, photo.height)
    if result.animals is not None:
        picture = _draw_animals(photo, result.animals, range(1, len(result.animals) + 1))
    elif result.bodies:
        picture = _draw_bodies(photo, result, result.bodies, range(1, len(result.bodies) + 1), mm_per_pixel)
    else:
        picture = draw_instances(photo, result.labels, result.boxes, result.pieces, list(result.scores), result.classes)
    write_jpeg(path, picture)


def draw_frame(
    pixels: Pixels, result: Result, sightings: Sequence[Sighting], numbers: Numbers, mm_per_pixel: float | None
) -> Pixels:
    """A frame of a stream. `numbers` are the sightings' tracks."""
    photo = Photo(pixels, result.width, result.height)
    if result.animals is not None:
        return _draw_animals(photo, result.animals, numbers)
    if result.bodies is not None:
        return _draw_bodies(photo, result, result.bodies, numbers, mm_per_pixel)
    tracks = {sighting.seen.box: number for sighting, number in zip(sightings, numbers, strict=True)}
    captions = [
        f"{_tag(tracks.get(tuple(box)))} {label}"
        for box, label in zip(result.boxes.tolist(), result.labels, strict=True)
    ]
    return draw_instances(photo, result.labels, result.boxes, result.pieces, None, result.classes, captions)


def _draw_animals(photo: Photo, animals: Sequence[Animal], numbers: Numbers) -> Pixels:
    """Each animal's box with its number and answer, and the gonad that the answer rests on."""
    captions = [
        f"{_tag(number)} {animal.sex}" + (f": {animal.reason}" if animal.reason else f" {animal.confidence:.2f}")
        for number, animal in zip(numbers, animals, strict=True)
    ]
    shown = [(animal.sex, animal.box, caption) for animal, caption in zip(animals, captions, strict=True)]
    shown += [(animal.sex, animal.gonad, " ") for animal in animals if animal.gonad]
    sexes, boxes, texts = zip(*shown, strict=True) if shown else ((), (), ())
    return draw_instances(photo, sexes, boxes, classes=("female", "male"), captions=texts)


def _draw_bodies(
    photo: Photo, result: Result, bodies: Sequence[Body], numbers: Numbers, mm_per_pixel: float | None
) -> Pixels:
    """The parts by class, with each animal's axis, cut line and claw joints. Parts of no animal are grey."""
    labels, captions, marks = ["stray part"] * len(result), [" "] * len(result), []
    names, roles = result.labels, part_roles(result.classes)
    for number, body in zip(numbers, bodies, strict=True):
        for index in body.parts:
            labels[index] = names[index]
        for index in body.doubtful_parts:
            labels[index], captions[index] = "doubtful", "?"
        claws = dict(zip(SIDES, (body.left_claw, body.right_claw), strict=True))
        words = [f"{body.length * (mm_per_pixel or 1):.0f} {'mm' if mm_per_pixel else 'px'}"] if body.length else []
        words += [*body.doubts, *(f"no {side} claw" for side, claw in claws.items() if claw.state == "missing")]
        tagged = max(body.parts, key=lambda index: roles[names[index]] == "cephalothorax")
        captions[tagged] = f"{_tag(number)} {', '.join(words)}"
        if body.axis and body.cut:
            marks += [Mark(body.axis, _WHITE), Mark(body.axis[:1], _WHITE, 5), Mark(body.cut, _RED, 2)]
            marks += [Mark([claw.joint], _RED, 5) for claw in claws.values() if claw.joint]
    return draw_instances(photo, labels, result.boxes, result.pieces, None, result.classes, captions, marks)


def _tag(number: int | None) -> str:
    return "" if number is None else f"#{number}:"
