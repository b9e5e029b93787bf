"""Pascal VOC's painted labels: `SegmentationObject` tells instances apart, and `SegmentationClass` names them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from crayfish_mm.common.images import ImageError, open_image
from crayfish_mm.common.text import read_lines
from crayfish_mm.data import geometry
from crayfish_mm.data.formats.classes import is_background
from crayfish_mm.data.formats.folder import MASK_FOLDER, Folder
from crayfish_mm.data.formats.image_labels import IGNORED, FolderLabels, ImageLabels, Shape
from crayfish_mm.data.formats.name_lists import find_names

_VOID = (255, 0xE0E0C0)
"""The index and the colour of the unlabelled border that VOC draws around each instance."""
_LABEL_MAP_LINE = re.compile(r"(?P<name>[^:]+)(:\s*((?P<red>\d+), ?(?P<green>\d+), ?(?P<blue>\d+))?\s*(:.*)?)?")
_MOST_INSTANCES = 2_000
_SAME_OBJECT = 0.5
"""A box and a mask whose boxes overlap by this much (IoU) are one object."""


def add_masks(labels: FolderLabels) -> None:
    """A mask takes the place of its object's box. One without a box, as CVAT writes them, is a further instance."""
    folder = labels.folder
    painted = _find_masks(folder)
    if not painted:
        return
    names, colours = _class_names(labels)
    images = {labelled.image: labelled for labelled in labels.images}
    for masks in painted:
        file = masks.get("objects") or masks["classes"]
        with labels.reading(file):
            image = labels.paired_image(file, "") if folder.whole else folder.namesake(file)
            if image is None or (image not in images and not folder.whole):
                continue
            labelled = images.get(image) or ImageLabels(file, image, split=folder.split_of(file, image))
            if "objects" in masks:
                _merge(labelled, list(_instances(labelled, file, masks.get("classes"), names, colours)))
            elif not labelled.shapes and _values(file)[0].any():
                raise ValueError(
                    "it paints classes, but no file in SegmentationObject tells one instance from another. "
                    "Export the labels as COCO, or with the instance masks"
                )
            labels.images += [] if image in images else [labelled]


def _find_masks(folder: Folder) -> list[dict[str, Path]]:
    """For each painted image, its mask of "objects", of "classes", or both."""
    found: dict[tuple[str, ...], dict[str, Path]] = defaultdict(dict)
    for path in (path for path in folder.all_files if path.suffix.lower() == ".png"):
        parts = folder.name(path).split("/")
        for index, part in enumerate(parts):
            if (kind := MASK_FOLDER.fullmatch(part)) and not kind["preview"]:
                masks = found[(*parts[:index], *parts[index + 1 :])]
                masks["classes" if kind["kind"].lower() == "class" else "objects"] = path
    return list(found.values())


def _class_names(labels: FolderLabels) -> tuple[dict[int, str], dict[int, str]]:
    """Class names by palette index and by colour. CVAT's `labelmap.txt` has lines such as `claw:250,50,83::`."""
    names: dict[int, str] = {}
    colours: dict[int, str] = {}
    for path in (path for path in labels.folder.all_files if path.name.lower() == "labelmap.txt"):
        with labels.reading(path):
            for index, (where, line) in enumerate(read_lines(path)):
                if not (found := _LABEL_MAP_LINE.fullmatch(line)):
                    raise ValueError(f"{where} is not like `claw:250,50,83::`, but {line!r:.60}")
                names[index] = found["name"]
                if found["red"]:
                    colours[int(found["red"]) << 16 | int(found["green"]) << 8 | int(found["blue"])] = found["name"]
    return names or dict(enumerate(name for name in find_names(labels).values() if name != IGNORED)), colours


def _values(path: Path) -> tuple[NDArray[np.int32], bool]:
    """A number for each pixel, and whether that is a colour (as 0xRRGGBB) and not an index."""
    try:
        with open_image(path) as image:
            if len(image.getbands()) == 1:
                return np.asarray(image).astype(np.int32), False
            pixels = np.asarray(image.convert("RGB"))
    except ImageError as error:
        raise ValueError(error.reason) from None
    red, green, blue = (pixels[..., channel].astype(np.int32) for channel in range(3))
    return red << 16 | green << 8 | blue, True


def _instances(
    labelled: ImageLabels, objects: Path, classes: Path | None, names: dict[int, str], colours: dict[int, str]
) -> Iterator[Shape]:
    """The painted shapes. Where the files do not name one, its label is blank."""
    numbers, coloured = _values(objects)
    height, width = numbers.shape
    if labelled.size not in (None, (width, height)):
        raise ValueError(f"the mask is {width}x{height}, but {labelled.file.name} declares another size")
    labelled.size = (width, height)
    kinds, by_colour = _values(classes) if classes else (np.full_like(numbers, -1), False)
    if kinds.shape != numbers.shape:
        raise ValueError("its file in SegmentationClass has another size")
    for count, (rows, columns) in enumerate(_pixels_of_each(numbers, _VOID[coloured]), 1):
        values, counts = np.unique(kinds[rows, columns], return_counts=True)
        label = (colours if by_colour else names).get(int(values[counts.argmax()]), "")
        if not is_background(label):
            top, left = int(rows.min()), int(columns.min())
            mask = np.zeros((rows.max() - top + 1, columns.max() - left + 1), bool)
            mask[rows - top, columns - left] = True
            yield Shape(f"mask {count}", label, geometry.mask_to_pieces(mask, left, top), bitmap=True)


def _pixels_of_each(numbers: NDArray[np.int32], void: int) -> Iterator[tuple[NDArray[np.intp], ...]]:
    """The rows and columns of each instance, from one sort and not one pass over the image for each."""
    places = np.flatnonzero((numbers != 0) & (numbers != void))
    places = places[np.argsort(numbers.flat[places], kind="stable")]
    starts = np.flatnonzero(np.diff(numbers.flat[places])) + 1
    if len(starts) >= _MOST_INSTANCES:
        raise ValueError(f"the mask has more than the limit of {_MOST_INSTANCES:,} colours; was it resized or blurred?")
    return (np.unravel_index(each, numbers.shape) for each in np.split(places, starts) if len(each))


def _merge(labelled: ImageLabels, masks: list[Shape]) -> None:
    boxes = [geometry.bounds(shape.pieces) for shape in labelled.shapes]
    extents = [geometry.bounds(mask.pieces) for mask in masks]
    pairs = [
        (geometry.box_overlap(box, extent), index, number)
        for number, (mask, extent) in enumerate(zip(masks, extents, strict=True))
        for index, box in enumerate(boxes)
        if mask.label in ("", labelled.shapes[index].label)
    ]
    unmatched, taken = dict(enumerate(masks)), set()
    for overlap, index, number in sorted(pairs, reverse=True):
        if overlap >= _SAME_OBJECT and number in unmatched and index not in taken:
            taken.add(index)
            labelled.shapes[index] = replace(
                labelled.shapes[index], pieces=unmatched.pop(number).pieces, outlined=True, bitmap=True
            )
    if nameless := [mask.where for mask in unmatched.values() if not mask.label]:
        raise ValueError(f"{nameless[0]} has no class: it needs a file in SegmentationClass, and labelmap.txt")
    labelled.shapes += unmatched.values()
