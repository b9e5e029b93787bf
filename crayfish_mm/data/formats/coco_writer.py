"""Writing COCO files, of labels and of predictions."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from crayfish_mm.data import geometry
from crayfish_mm.data.formats.image_labels import IGNORED
from crayfish_mm.data.records import Dataset, Instance, Record
from crayfish_mm.detection.shapes import pieces_to_rle


class CocoDocument:
    """A COCO file, built image by image.

    Attributes:
        image_ids: An id for each of the `records`, which is their own if they came from a COCO file.
    """

    def __init__(self, records: Sequence[Record], classes: Sequence[str]) -> None:
        self.image_ids, self._category_ids = _ids(records, classes)
        self.images: list[dict[str, Any]] = []
        self._annotations: list[dict[str, Any]] = []

    def add(self, image: dict[str, Any], annotations: Iterable[tuple[str, dict[str, Any]]]) -> None:
        """`image` is an entry of `images`. Each annotation comes after its class's name, and gets its ids here."""
        self.images.append(image)
        for label, values in annotations:
            number = len(self._annotations) + 1  # COCO's scorer takes id 0 for "unmatched".
            ids = {"id": number, "image_id": image["id"], "category_id": self._category_ids[label]}
            self._annotations.append(ids | values)

    def to_dict(self) -> dict[str, Any]:
        categories = [{"id": number, "name": name} for name, number in self._category_ids.items()]
        entries = {"images": self.images, "annotations": self._annotations, "categories": categories}
        return {"info": {}, **entries, "licenses": []}


def annotation(box: Sequence[float], area: float | None = None, crowd: bool = False, **more: Any) -> dict[str, Any]:
    """`box` is x1, y1, x2, y2, and `area` is the mask's, if there is one. Values of None in `more` are left out."""
    x1, y1, x2, y2 = map(float, box)
    return {
        "bbox": geometry.rounded([x1, y1, x2 - x1, y2 - y1]),
        "area": round((x2 - x1) * (y2 - y1) if area is None else area, 3),
        "iscrowd": int(crowd),
        **{key: value for key, value in more.items() if value is not None},
    }


def coco_document(dataset: Dataset, records: Sequence[Record] | None = None) -> dict[str, Any]:
    """`records`, or all, as a COCO file. Shapes that a person has checked may keep a score, so `model_made` tells.

    A region that is ignored for every class becomes a crowd of a category of its own.
    """
    records = dataset.records if records is None else records
    any_ignored = any(instance.label is None for record in records for instance in record.instances)
    any_scored = any(record.model_made or any(each.score for each in record.instances) for record in records)
    document = CocoDocument(records, [*dataset.classes, *([IGNORED] if any_ignored else [])])
    for image_id, record in zip(document.image_ids, records, strict=True):
        image = {"id": image_id, "file_name": record.name, "width": record.width, "height": record.height}
        image |= {"model_made": record.model_made} if any_scored else {}
        document.add(image, ((each.label or IGNORED, _labelled(each, record)) for each in record.instances))
    return document.to_dict()


def _labelled(instance: Instance, record: Record) -> dict[str, Any]:
    segmentation: Any = []
    area = None
    if instance.outlined:
        rle = pieces_to_rle(instance.pieces, record.height, record.width)
        area = float(coco_mask.area(dict(rle)))
        polygons = [geometry.rounded(np.ravel(piece[0])) for piece in instance.pieces]
        segmentation = rle if instance.needs_mask else polygons
    score = None if instance.score is None else float(instance.score)
    return annotation(instance.box, area, instance.crowd, segmentation=segmentation, score=score)


def _ids(records: Sequence[Record], classes: Sequence[str]) -> tuple[list[int | str], dict[str, int]]:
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
