"""COCO JSON, with polygons, run-length masks and crowds, as Roboflow, CVAT and others export it."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, TypeAdapter

from crayfish_mm.common.images import MAX_PIXELS
from crayfish_mm.common.names import as_posix
from crayfish_mm.common.text import Coordinate
from crayfish_mm.data import geometry
from crayfish_mm.data.formats.coco_schema import (
    EMPTY_IS_NONE,
    CocoCategory,
    CocoEntry,
    CocoFile,
    CocoImage,
    CocoRle,
    polygon_pieces,
)
from crayfish_mm.data.formats.folder import normal, split_in_name
from crayfish_mm.data.formats.image_labels import FolderLabels, ImageLabels, MissingImageError, Shape, is_confidence
from crayfish_mm.data.formats.options import AnnotationFile, ReadOptions
from crayfish_mm.data.formats.whole_set import CORNERS, look_like_corners, require_corners
from crayfish_mm.detection.shapes import Piece

_Size = tuple[int | None, int | None]


class _Category(CocoCategory):
    id: int


class _Image(CocoImage):
    file_name: str


class _File(CocoFile):
    """Labels must name their images, and number their classes."""

    images: list[_Image]  # type: ignore[assignment]
    categories: list[_Category]  # type: ignore[assignment]


class _Annotation(CocoEntry):
    image_id: int | str
    category_id: int
    bbox: Annotated[tuple[Coordinate, Coordinate, Coordinate, Coordinate] | None, EMPTY_IS_NONE] = None
    segmentation: list[Any] | dict[str, Any] | None = None
    iscrowd: bool | None = None
    ignore: bool | None = None
    score: float | None = None
    area: Any = None
    bbox_mode: Any = None
    attributes: Annotated[dict[str, Any], BeforeValidator(lambda v: v if isinstance(v, dict) else {})] = Field({})
    rotation: Any = None

    @property
    def from_cvat(self) -> bool:
        """CVAT gives every annotation this attribute."""
        return "occluded" in self.attributes


_DEGREES = TypeAdapter(Coordinate)
_SUPERVISION = "common-objects"
"""The supercategory that the library `supervision` gives every class."""
_DETECTRON_CORNERS = 0
"""detectron2's `bbox_mode` for x1, y1, x2, y2."""


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and "images" in document and bool({"categories", "annotations"} & set(document))


def add(
    labels: FolderLabels,
    path: Path,
    document: dict[str, Any],
    options: ReadOptions,
    listed: AnnotationFile | None = None,
) -> None:
    """A file that the settings have `listed` has its split and its images' folder from there."""
    if "categories" not in document and "captions" in path.stem:
        return
    file = _File.model_validate(document)
    names = {category.id: category.name for category in sorted(file.categories, key=lambda category: category.id)}
    sizes = {str(image.id): (image.width, image.height) for image in file.images}

    shapes: dict[str, list[Shape]] = {image_id: [] for image_id in sizes}
    entries = []
    from_supervision = all(category.supercategory == _SUPERVISION for category in file.categories)
    for number, values in enumerate(file.annotations or [], 1):
        if isinstance(values, dict) and "segments_info" in values:
            raise ValueError("this is a COCO panoptic file, which is not read. Export COCO instances")
        has_id = isinstance(values, dict) and isinstance(values.get("id"), int)
        with labels.reading(path, where := f"annotation id {values['id']}" if has_id else f"annotation {number}"):
            entry = _Annotation.model_validate(values)
            if str(entry.image_id) not in shapes:
                raise ValueError(f"there is no image with id {entry.image_id}")
            if entry.category_id not in names:
                raise ValueError(f"there is no category with id {entry.category_id}")
            shape = _shape(entry, where, names[entry.category_id], sizes[str(entry.image_id)], options)
            marks_a_mask = options.crowds == "auto" and _iscrowd_marks_a_mask(entry, shape, from_supervision)
            shape.crowd = bool(entry.ignore or (entry.iscrowd and not marks_a_mask))
            shapes[str(entry.image_id)].append(shape)
            entries.append(entry)
    if options.boxes == "auto" and _has_corners(entries, sizes):
        labels.report("error", "box-corners", path, CORNERS)
    labels.lists_unopened |= any(entry.from_cvat for entry in entries) or "Label Studio" in str(file.info)
    scored = {image_id for image_id, found in shapes.items() if any(is_confidence(shape.score) for shape in found)}
    # Where a model wrote every annotation, also a score that was rounded to 1 is its own.
    all_scored = all(entry.score is not None for entry in entries)

    used = {shape.label for found in shapes.values() for shape in found}
    parents = {category.supercategory for category in file.categories if category.supercategory != category.name}
    labels.declared.append([name for name in names.values() if name in used or name not in parents])
    # Roboflow's parent may share its name with a real class, which then comes later and keeps its own id.
    ids = {name: number for number, name in names.items()}
    named_split = listed.split if listed else split_in_name(path)
    for image in file.images:
        with labels.reading(ImageLabels(path, labels.folder.root / as_posix(image.file_name))):
            if not listed:
                found = labels.image_for(path, image.file_name)
            elif not (found := normal(labels.folder.root / listed.images / as_posix(image.file_name))).is_file():
                raise MissingImageError(f"its image {image.file_name!r} is not in {labels.folder.root / listed.images}")
            size = (image.width, image.height) if image.width and image.height else None
            split = named_split or labels.folder.split_of(path, found)
            labelled = ImageLabels(
                path, found, shapes[str(image.id)], size=size, split=split, image_id=image.id, category_ids=ids
            )
            unchecked = str(image.id) in scored or (bool(scored) and (all_scored or not labelled.shapes))
            labelled.model_made = unchecked if image.model_made is None else image.model_made
            labels.images.append(labelled)


def _shape(entry: _Annotation, where: str, label: str, size: _Size, options: ReadOptions) -> Shape:
    bitmap = isinstance(entry.segmentation, dict) and bool(entry.segmentation)
    # CVAT copies an attribute named `score` here, which a person may have filled in.
    shape = Shape(where, label, [], bitmap=bitmap, score=None if entry.from_cvat else entry.score)
    if bitmap:
        shape.pieces = _mask_pieces(CocoRle.model_validate(entry.segmentation), size)
    elif isinstance(entry.segmentation, list) and any(entry.segmentation):
        shape.pieces = polygon_pieces(entry.segmentation)
    elif entry.bbox:
        x1, y1, x2, y2 = entry.bbox
        if options.boxes == "corners" or entry.bbox_mode == _DETECTRON_CORNERS:
            require_corners(x1, y1, x2, y2)
        else:
            x2, y2 = x1 + x2, y1 + y2
        degrees = _DEGREES.validate_python(entry.attributes.get("rotation") or entry.rotation or 0)
        shape.pieces, shape.outlined = [[geometry.rectangle(x1, y1, x2, y2, degrees)]], bool(degrees % 360)
    else:
        raise ValueError("it has neither a segmentation nor a bbox")
    return shape


def _iscrowd_marks_a_mask(entry: _Annotation, shape: Shape, from_supervision: bool) -> bool:
    """CVAT sets `iscrowd` on every painted mask, and supervision on every mask in pieces or with a hole."""
    return shape.bitmap and (entry.from_cvat or (from_supervision and sum(map(len, shape.pieces)) > 1))


def _has_corners(entries: Sequence[_Annotation], sizes: Mapping[str, _Size]) -> bool:
    """Whether the boxes are `x1 y1 x2 y2`, by the areas stated with them or by how they lie in their images."""
    fractions, area_of_corners = [], []
    for entry in entries:
        if entry.bbox and not entry.segmentation and entry.bbox_mode is None:
            x1, y1, x2, y2 = entry.bbox
            if (
                isinstance(entry.area, int | float)
                and entry.area
                and not math.isclose(entry.area, x2 * y2, rel_tol=0.05)
            ):
                area_of_corners.append(x2 > x1 and math.isclose(entry.area, (x2 - x1) * (y2 - y1), rel_tol=0.01))
            width, height = sizes[str(entry.image_id)]
            fractions += [np.divide(entry.bbox, (width, height) * 2)] if width and height else []
    return sum(area_of_corners) > max(len(fractions), len(area_of_corners)) / 2 or look_like_corners(fractions, False)


def _mask_pieces(rle: CocoRle, size: _Size) -> list[Piece]:
    height, width = rle.size
    if height * width > MAX_PIXELS:
        raise ValueError(f"its mask of {width}x{height} is more than the limit of {MAX_PIXELS:,} pixels")
    if all(size) and size != (width, height):
        raise ValueError(f"its mask is {width}x{height} but its image is {size[0]}x{size[1]}")
    return geometry.mask_to_pieces(*geometry.rle_window(rle.counts, height, width))
