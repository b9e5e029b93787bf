"""Pictures of animals, each with its number and what is known of it."""

from collections.abc import Sequence

from crayfish_mm.animals.parts import part_roles
from crayfish_mm.animals.record import Animal
from crayfish_mm.common.images import Photo, Pixels
from crayfish_mm.detection.draw import Mark, draw_instances
from crayfish_mm.detection.instances import Instances

_WHITE, _RED = (255, 255, 255), (255, 40, 40)
_NO_CAPTION = " "


def draw_animals(photo: Photo, found: Instances, animals: Sequence[Animal], numbers: Sequence[int | None]) -> Pixels:
    """`numbers` are the animals' rows in the table, or their tracks in a stream."""
    captions = [_caption(animal, number) for animal, number in zip(animals, numbers, strict=True)]
    if any(animal.from_parts for animal in animals):
        return _draw_parts(photo, found, animals, captions)
    if any(animal.sex for animal in animals) and not any(animal.midline for animal in animals):
        return _draw_sexes(photo, animals, captions)
    texts = [f"{label} {score:.2f}" for label, score in zip(found.labels, found.scores, strict=True)]
    for animal, caption in zip(animals, captions, strict=True):
        for place, index in enumerate(animal.parts):
            texts[index] = _NO_CAPTION if place else caption
    marks = [Mark(animal.midline, _WHITE) for animal in animals if animal.midline]
    return draw_instances(photo, found.labels, found.boxes, found.pieces, None, found.classes, texts, marks)


def _caption(animal: Animal, number: int | None) -> str:
    words = []
    if animal.sex:
        words.append(animal.sex + (f": {animal.reason}" if animal.reason else f" {animal.confidence:.2f}"))
    elif animal.label:
        words.append(f"{animal.label} {animal.score:.2f}")
    if animal.from_parts or animal.part_areas or animal.unit == "mm":
        words += [f"{animal.length:.0f} {animal.unit}"] if animal.length else []
        words += [*animal.doubts, *(f"no {side} claw" for side, c in animal.claws.items() if c.state == "missing")]
    words += [animal.grade] if animal.grade else []
    return ("" if number is None else f"#{number}: ") + ", ".join(words) or _NO_CAPTION


def _draw_sexes(photo: Photo, animals: Sequence[Animal], captions: Sequence[str]) -> Pixels:
    """Each animal's box, and the gonad that its answer rests on."""
    shown = [(str(animal.sex), animal.box, caption) for animal, caption in zip(animals, captions, strict=True)]
    shown += [(str(animal.sex), animal.gonad, _NO_CAPTION) for animal in animals if animal.gonad]
    sexes, boxes, texts = zip(*shown, strict=True)
    return draw_instances(photo, sexes, boxes, classes=("female", "male"), captions=texts)


def _draw_parts(photo: Photo, found: Instances, animals: Sequence[Animal], captions: Sequence[str]) -> Pixels:
    """The parts by class, with each animal's axis, cut line and claw joints. Parts of no animal are grey."""
    names, roles = found.labels, part_roles(found.classes)
    labels = ["stray part" if name in roles else name for name in names]
    texts, marks = [_NO_CAPTION] * len(found), []
    for animal, caption in zip(animals, captions, strict=True):
        for index in animal.parts:
            labels[index] = names[index]
        for index in animal.doubtful_parts:
            labels[index], texts[index] = "doubtful", "?"
        if animal.parts:
            texts[max(animal.parts, key=lambda index: roles.get(names[index]) == "cephalothorax")] = caption
        if animal.axis and animal.cut:
            marks += [Mark(animal.axis, _WHITE), Mark(animal.axis[:1], _WHITE, 5), Mark(animal.cut, _RED, 2)]
            marks += [Mark([claw.joint], _RED, 5) for claw in animal.claws.values() if claw.joint]
    return draw_instances(photo, labels, found.boxes, found.pieces, None, found.classes, texts, marks)
