"""COCO JSON, with polygons, run-length masks and crowds, as Roboflow, CVAT and others export it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pycocotools import mask as coco_mask
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter

from crayfish_mm.data import geometry
from crayfish_mm.data.formats.folder import as_posix, split_named
from crayfish_mm.data.formats.sheets import IGNORED, Labels, Shape, Sheet
from crayfish_mm.data.formats.text import Coordinate, limit_points
from crayfish_mm.data.records import Dataset, Instance, Record
from crayfish_mm.runtime.images import MAX_PIXELS
from crayfish_mm.runtime.shapes import Piece, pieces_to_rle


class _Entry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Category(_Entry):
    id: int
    name: str
    supercategory: str | None = None


class _Image(_Entry):
    id: int | str
    file_name: str
    width: int | None = None
    height: int | None = None


class _File(_Entry):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[Any] | None = None


class _Rle(_Entry):
    size: tuple[Annotated[int, Field(gt=0)], Annotated[int, Field(gt=0)]]
    counts: str | list[Annotated[int, Field(ge=0, le=MAX_PIXELS)]]


class _Annotation(_Entry):
    image_id: int | str
    category_id: int
    bbox: Annotated[
        tuple[Coordinate, Coordinate, Coordinate, Coordinate] | None, BeforeValidator(lambda v: v or None)
    ] = None
    segmentation: list[Any] | dict[str, Any] | None = None
    iscrowd: bool | None = None
    ignore: bool | None = None
    score: float | None = None
    attributes: Any = None


_POLYGONS = TypeAdapter(list[list[Coordinate]])


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and "images" in document and bool({"categories", "annotations"} & set(document))


def add(labels: Labels, path: Path, document: dict[str, Any]) -> None:
    if "categories" not in document and "captions" in path.stem:
        return
    file = _File.model_validate(document)
    names = {category.id: category.name for category in sorted(file.categories, key=lambda category: category.id)}
    if any(names[category.id] != category.name for category in file.categories):
        raise ValueError("two categories have the same id")
    sizes = {str(image.id): (image.width, image.height) for image in file.images}
    if len(sizes) < len(file.images):
        raise ValueError("two images have the same id, so their annotations cannot be told apart")

    shapes: dict[str, list[Shape]] = {image_id: [] for image_id in sizes}
    for number, values in enumerate(file.annotations or [], 1):
        has_id = isinstance(values, dict) and isinstance(values.get("id"), int)
        with labels.reading(path, where := f"annotation id {values['id']}" if has_id else f"annotation {number}"):
            entry = _Annotation.model_validate(values)
            if str(entry.image_id) not in shapes:
                raise ValueError(f"there is no image with id {entry.image_id}")
            if entry.category_id not in names:
                raise ValueError(f"there is no category with id {entry.category_id}")
            shapes[str(entry.image_id)].append(
                _shape(entry, where, names[entry.category_id], sizes[str(entry.image_id)])
            )

    used = {shape.label for found in shapes.values() for shape in found}
    parents = {category.supercategory for category in file.categories if category.supercategory != category.name}
    labels.declared.append([name for name in names.values() if name in used or name not in parents])
    # Roboflow's parent may share its name with a real class, which then comes later and keeps its own id.
    ids = {name: number for number, name in names.items()}
    named_split = split_named(re.split(r"[-_. ]", path.stem))
    for image in file.images:
        with labels.reading(Sheet(path, labels.folder.root / as_posix(image.file_name))):
            found = labels.image_for(path, image.file_name)
            size = (image.width, image.height) if image.width and image.height else None
            split = named_split or labels.folder.split_of(path, found)
            labels.sheets.append(
                Sheet(path, found, shapes[str(image.id)], size=size, split=split, image_id=image.id, category_ids=ids)
            )


def _shape(entry: _Annotation, where: str, label: str, size: tuple[int | None, int | None]) -> Shape:
    bitmap = isinstance(entry.segmentation, dict) and bool(entry.segmentation)
    # CVAT sets iscrowd on every object painted as a mask; its `occluded` attribute gives it away.
    painted_in_cvat = bitmap and isinstance(entry.attributes, dict) and "occluded" in entry.attributes
    crowd = bool(entry.ignore or (entry.iscrowd and not painted_in_cvat))
    shape = Shape(where, label, [], crowd=crowd, bitmap=bitmap, score=entry.score)
    if bitmap:
        shape.pieces = _mask_pieces(_Rle.model_validate(entry.segmentation), size)
    elif isinstance(entry.segmentation, list) and any(entry.segmentation):
        shape.pieces = _polygon_pieces(entry.segmentation)
    elif entry.bbox:
        x, y, width, height = entry.bbox
        shape.pieces, shape.outlined = [[geometry.rectangle(x, y, x + width, y + height)]], False
    else:
        raise ValueError("it has neither a segmentation nor a bbox")
    return shape


def _mask_pieces(rle: _Rle, size: tuple[int | None, int | None]) -> list[Piece]:
    height, width = rle.size
    if height * width > MAX_PIXELS:
        raise ValueError(f"its mask of {width}x{height} is more than the limit of {MAX_PIXELS:,} pixels")
    if all(size) and size != (width, height):
        raise ValueError(f"its mask is {width}x{height} but its image is {size[0]}x{size[1]}")
    return geometry.mask_to_pieces(*geometry.rle_window(rle.counts, height, width))


def _polygon_pieces(segmentation: list[Any]) -> list[Piece]:
    nested = segmentation if isinstance(segmentation[0], list) else [segmentation]
    limit_points(sum(len(polygon) for polygon in nested if isinstance(polygon, list)) // 2)
    polygons = _POLYGONS.validate_python(nested)
    if any(len(polygon) % 2 for polygon in polygons):
        raise ValueError("a polygon has an odd number of coordinates")
    return [[np.array(polygon).reshape(-1, 2)] for polygon in polygons]


def coco_ids(records: Sequence[Record], classes: Sequence[str]) -> tuple[list[int | str], dict[str, int]]:
    """An id for each record and each class: those of the COCO source where they do not clash, or else from 1."""
    image_ids: list[int | str] = [record.image_id for record in records if record.image_id is not None]
    if len(set(image_ids)) < len(records):
        image_ids = list(range(1, len(records) + 1))
    own: Mapping[str, int] = records[0].category_ids if records else {}
    if any(record.category_ids != own for record in records):
        own = {}
    new = [name for name in classes if name not in own]
    ids = {**own, **{name: number for number, name in enumerate(new, max(own.values(), default=0) + 1)}}
    return image_ids, {name: ids[name] for name in classes}


def coco_document(dataset: Dataset, records: Sequence[Record] | None = None) -> dict[str, Any]:
    """`records`, or all, as a COCO file. Instances with a score make it one of predictions.

    Annotations are numbered from 1, since COCO's scorer takes id 0 for "unmatched". A region ignored for every class
    becomes a crowd of a category of its own.
    """
    records = dataset.records if records is None else records
    any_ignored = any(instance.label is None for record in records for instance in record.instances)
    image_ids, category_ids = coco_ids(records, [*dataset.classes, *([IGNORED] if any_ignored else [])])
    images, annotations = [], list[dict[str, Any]]()
    for image_id, record in zip(image_ids, records, strict=True):
        images.append({"id": image_id, "file_name": record.name, "width": record.width, "height": record.height})
        for each in record.instances:
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": category_ids[each.label or IGNORED]}
            annotations.append(ids | _annotation(each, record))
    categories = [{"id": number, "name": name} for name, number in category_ids.items()]
    return {"info": {}, "licenses": [], "images": images, "annotations": annotations, "categories": categories}


def _annotation(instance: Instance, record: Record) -> dict[str, Any]:
    x1, y1, x2, y2 = map(float, instance.box)
    segmentation: Any = []
    area = (x2 - x1) * (y2 - y1)
    if instance.outlined:
        rle = pieces_to_rle(instance.pieces, record.height, record.width)
        area = float(coco_mask.area(dict(rle)))
        polygons = [geometry.rounded(np.ravel(piece[0])) for piece in instance.pieces]
        segmentation = rle if instance.needs_mask else polygons
    return {
        "bbox": geometry.rounded([x1, y1, x2 - x1, y2 - y1]),
        "area": round(area, 3),
        "segmentation": segmentation,
        "iscrowd": int(instance.crowd),
        **({} if instance.score is None else {"score": float(instance.score)}),
    }
