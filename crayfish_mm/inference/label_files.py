"""Predictions as a COCO file, which scorers read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from crayfish_mm.data.records import Record
from crayfish_mm.runtime.files import write_json
from crayfish_mm.runtime.results import Result


class CocoResults:
    """A COCO file with a `score` in each annotation. Its `annotations` are a results list for COCO's scorer.

    Args:
        labelled: Records whose ids to use, so that the results line up with their COCO file. Others count from 1.
    """

    def __init__(self, classes: Sequence[str], labelled: Sequence[Record] = ()) -> None:
        from crayfish_mm.data.formats.coco import coco_ids

        image_ids, self._category_ids = coco_ids(labelled, classes)
        self._known = {
            record.source.resolve(): number
            for record, number in zip(labelled, image_ids, strict=True)
            if isinstance(record.source, Path)
        }
        self._images: list[dict[str, Any]] = []
        self._annotations: list[dict[str, Any]] = []

    def add(self, image: Path, result: Result) -> None:
        image_id = self._known.get(image.resolve(), len(self._images) + 1)
        size = {"width": result.width, "height": result.height}
        self._images.append({"id": image_id, "file_name": str(image), **size, "model_made": True})
        for (label, score, x1, y1, x2, y2, area), rle in zip(result.rows(), result.rles, strict=True):
            width, height = round(x2 - x1, 2), round(y2 - y1, 2)
            self._annotations.append(
                {
                    "id": len(self._annotations) + 1,
                    "image_id": image_id,
                    "category_id": self._category_ids[label],
                    "score": score,
                    "bbox": [x1, y1, width, height],
                    "area": width * height if area is None else area,
                    "iscrowd": 0,
                    **({"segmentation": rle} if rle else {}),
                }
            )

    def write(self, path: Path) -> None:
        categories = [{"id": number, "name": name} for name, number in self._category_ids.items()]
        document = {"info": {}, "images": self._images, "annotations": self._annotations, "categories": categories}
        write_json(path, document, indent=None)
