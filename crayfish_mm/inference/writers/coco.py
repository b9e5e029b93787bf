"""`--format coco`: a COCO file with a `score` in each annotation. Its `annotations` are a list for COCO's scorer."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from crayfish_mm.common.files import write_json
from crayfish_mm.data.formats.coco_writer import CocoDocument, annotation
from crayfish_mm.inference.results import Result
from crayfish_mm.inference.writers.base import Job, Writer

_FILE = "predictions.coco.json"


class CocoWriter(Writer):
    """Images from a COCO file keep their ids, so that the results line up with it. Others count from 1."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._document = CocoDocument(job.labelled, job.card.classes)
        self._known = {
            record.source.resolve(): number
            for record, number in zip(job.labelled, self._document.image_ids, strict=True)
            if isinstance(record.source, Path)
        }

    def planned(self) -> Iterable[str]:
        return [_FILE]

    def add(self, image: Path, name: Path, result: Result) -> None:
        image_id = self._known.get(image.resolve(), len(self._document.images) + 1)
        size = {"width": result.width, "height": result.height}
        annotations = (
            (label, annotation(box, area, score=score, segmentation=rle))
            for (label, score, *box, area), rle in zip(result.rows(), result.rles, strict=True)
        )
        self._document.add({"id": image_id, "file_name": str(image), **size, "model_made": True}, annotations)

    def finish(self) -> dict[str, Any]:
        write_json(self.folder / _FILE, self._document.to_dict(), indent=None)
        return {}
