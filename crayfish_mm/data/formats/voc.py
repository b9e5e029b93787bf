"""Pascal VOC: one XML file for each image, with boxes and the outlines and rotations that tools add to them."""

import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from pydantic import AliasChoices, BaseModel, Field, TypeAdapter

from crayfish_mm.common.names import name_key
from crayfish_mm.common.text import Coordinate, limit_points, read_xml
from crayfish_mm.data import geometry
from crayfish_mm.data.formats.folder import Folder
from crayfish_mm.data.formats.image_labels import FolderLabels, ImageLabels, Shape, is_confidence
from crayfish_mm.data.formats.voc_masks import add_masks
from crayfish_mm.detection.shapes import Ring

_POINTS = TypeAdapter(list[Coordinate])
_OUTLINES = ("polygon", "segmentation", "points")
_UNREAD = ("segm", "mask", "rotated_box", "rbox", "obb")
"""Further elements that give an object another shape than its box."""


class _Object(BaseModel):
    name: str
    difficult: bool = False
    deleted: bool = False
    confidence: float | None = Field(None, validation_alias=AliasChoices("confidence", "score"))


class _Box(BaseModel):
    """Corners are taken as written: labelling tools count pixels from 0, though the first VOC sets counted from 1."""

    xmin: Coordinate
    ymin: Coordinate
    xmax: Coordinate
    ymax: Coordinate
    rotation: Coordinate = 0
    """CVAT's attribute: degrees clockwise about the centre."""


class _RotatedBox(BaseModel):
    """roLabelImg's `robndbox`, whose angle is in radians, clockwise."""

    cx: Coordinate
    cy: Coordinate
    w: Coordinate
    h: Coordinate
    angle: Coordinate


class _Size(BaseModel):
    width: int = Field(0, validation_alias=AliasChoices("width", "ncols"))
    height: int = Field(0, validation_alias=AliasChoices("height", "nrows"))


def read(folder: Folder, classes: Sequence[str] | None) -> FolderLabels:
    """An object's `part` elements are read only where `classes` asks for them, since sets seldom have them all."""
    labels = FolderLabels(folder)
    wanted = set(map(name_key, classes or ()))
    parts: set[str] = set()
    segmented = []
    for path in folder.with_suffix(".xml"):
        with labels.reading(path):
            if (root := read_xml(path)).tag == "annotation":
                labels.images.append(labelled := _image_labels(labels, path, root, wanted))
                parts.update(name.text.strip() for name in root.iterfind("object/part/name") if name.text)
                segmented += [labelled] if _fields(root).get("segmented") == "1" and root.find("object") is None else []
    add_masks(labels)
    for labelled in segmented:
        if not labelled.shapes and not folder.has_mask(labelled.image.stem):
            message = "has no objects and says that it is segmented, but its mask is not in SegmentationObject"
            labels.report("error", "missing-mask", labelled, message)
    if parts and not classes:
        message = f"the objects' parts {sorted(parts)} are left out. To use them, list every class in data.read.classes"
        labels.report("warning", "parts-left-out", folder.path, message)
    return labels


def _fields(*elements: Element | None) -> dict[str, str]:
    children = (child for element in elements if element is not None for child in element)
    return {child.tag: child.text.strip() for child in children if child.text and child.text.strip()}


def _image_labels(labels: FolderLabels, path: Path, root: Element, wanted: Collection[str]) -> ImageLabels:
    shapes = []
    for number, element in enumerate(root.iterfind("object"), 1):
        with labels.reading(path, where := f"object {number}"):
            parts = [part for part in element.iterfind("part") if name_key(part.findtext("name", "")) in wanted]
            shapes += _shapes(element, where, number if parts else None)
            for index, part in enumerate(parts, 1):
                shapes += _shapes(part, f"{where}, part {index}", number)
    size = _Size.model_validate(_fields(root.find("size"), root.find("imagesize")))
    image = labels.paired_image(path, root.findtext("filename") or "")
    declared = (size.width, size.height) if size.width and size.height else None
    split = labels.folder.split_of(path, image)
    model_made = any(is_confidence(shape.score) for shape in shapes)
    return ImageLabels(path, image, shapes, size=declared, split=split, model_made=model_made)


def _shapes(element: Element, where: str, animal: int | None) -> list[Shape]:
    found = _Object.model_validate(_fields(element))
    if found.deleted:
        return []
    shape = Shape(where, found.name, [], crowd=found.difficult, animal=animal, score=found.confidence)
    outlines = [ring for child in element if child.tag in _OUTLINES and len(ring := _ring(child))]
    if outlines:
        shape.pieces = [[ring] for ring in outlines]
        shape.outlined = element.findtext("type") != "bounding_box"
    elif unread := [child.tag for child in element if child.tag in _UNREAD and len(child)]:
        raise ValueError(f"its shape is in <{unread[0]}>, which is not read. Export the labels as COCO")
    elif (rotated := element.find("robndbox")) is not None:
        shape.pieces = [[_rotated_box(rotated)]]
    else:
        attributes = {
            each.findtext("name"): each.findtext("value") for each in element.iterfind("attributes/attribute")
        }
        box = _Box.model_validate(attributes | _fields(element, element.find("bndbox")))
        shape.pieces = [[geometry.rectangle(box.xmin, box.ymin, box.xmax, box.ymax, box.rotation)]]
        shape.outlined = bool(box.rotation % 360)
    return [shape]


def _rotated_box(element: Element) -> Ring:
    if element.find("cx") is None and len(corners := _ring(element)) == 4:
        return corners
    box = _RotatedBox.model_validate(_fields(element))
    x1, y1 = box.cx - box.w / 2, box.cy - box.h / 2
    return geometry.rectangle(x1, y1, x1 + box.w, y1 + box.h, math.degrees(box.angle))


def _ring(element: Element) -> Ring:
    """From `<x1><y1><x2>...`, from `<pt><x><y>` for each point, or from text such as `1,2;3,4`."""
    xs, ys = (
        [each.text for each in element.iter() if re.fullmatch(rf"{axis}(\d*|_\w+)", each.tag)] for axis in ("x", "y")
    )
    if not xs and not ys:
        numbers = re.findall(r"[^\s,;()\[\]]+", " ".join(element.itertext()))
        xs, ys = list(numbers[::2]), list(numbers[1::2])
    limit_points(len(xs))
    if len(xs) != len(ys):
        raise ValueError(f"its <{element.tag}> has {len(xs)} x and {len(ys)} y values")
    return np.column_stack([_POINTS.validate_python(xs), _POINTS.validate_python(ys)])
