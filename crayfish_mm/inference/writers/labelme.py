"""`--format labelme`: a label file for each image, to correct by hand. A person's work is never lost."""

import shutil
from collections import Counter
from collections.abc import Iterator
from itertools import chain, count, takewhile
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from crayfish_mm.common.files import replacing
from crayfish_mm.data.formats import labelme
from crayfish_mm.data.formats.folder import Folder, as_posix, normal
from crayfish_mm.data.formats.image_labels import FolderLabels
from crayfish_mm.data.formats.prelabels import Origin, has_notes, origin_of
from crayfish_mm.data.formats.text import read_json
from crayfish_mm.data.geometry import rectangle
from crayfish_mm.data.records import Instance, Record
from crayfish_mm.inference.results import Result
from crayfish_mm.inference.writers.base import Job, Writer

_TOLERANCE = 1 / 1000
"""How far a pre-label may stray from the mask, as a share of the image's long side."""


class PrelabelWriter(Writer):
    """Collects pre-labels in the job's scratch folder, until `place` puts them among the results."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._out, self._scratch = normal(job.out), job.scratch
        self._labels = FolderLabels(Folder(job.out))
        self._waiting: dict[str, tuple[Path, Path]] = {}
        self._counts = Counter(labels_written=0, labels_kept=0, labels_copied=0, labels_renamed=0)

    def add(self, image: Path, name: Path, result: Result) -> None:
        """`name` is the image's path within its source folder."""
        path = self._path_for(normal(image), self._out / name.parent)
        record = Record(image.name, image, result.width, result.height, list(_instances(result)), model_made=True)
        staged = self._scratch / f"{len(self._waiting)}.json"
        staged.write_bytes(labelme.labelme_content(record, path))
        self._waiting[str(path).casefold()] = staged, path
        self._counts["labels_renamed"] += path.stem != image.stem

    def place(self) -> dict[str, int]:
        """Each file is judged only now, since somebody may have corrected it during the run. Returns the counts."""
        for staged, path in self._waiting.values():
            if path.exists() and path.stat().st_size:
                document = _document(path)
                origin = origin_of(document, path, self._labels.folder) if document else Origin.PERSON
                if origin in (Origin.PERSON, Origin.SCORED):
                    self._counts["labels_kept"] += 1
                    continue
                if origin is Origin.OLD or has_notes(document):
                    _keep_copy(path)
                    self._counts["labels_copied"] += 1
            with replacing(path) as partial:
                shutil.move(staged, partial)
            self._counts["labels_written"] += 1
        return dict(self._counts)

    def _path_for(self, image: Path, folder: Path) -> Path:
        """The label file that the image has, or else a free name under which it will be read back onto that image.

        LabelMe looks for `x.json`. Where x.jpg has that name, x.png gets `x.png.json`.
        """
        usual = [folder / f"{image.stem}.json", folder / f"{image.name}.json"]
        beside = [image.with_suffix(".json")] if image.is_relative_to(self._out) else []
        numbered = takewhile(Path.exists, (folder / f"{image.stem}_{number}.json" for number in count(2)))
        for path in chain(usual, beside, numbered):
            if path.exists() and self._is_unclaimed(path) and self._labels_image(path, image):
                return path
        spare = (folder / f"{image.name}_{number}.json" for number in count(2))
        free = (path for path in chain(usual, spare) if not path.exists() and self._is_unclaimed(path))
        return next(path for path in free if _same(self._labels.folder.namesake(path, str(image)) or image, image))

    def _is_unclaimed(self, path: Path) -> bool:
        return str(path).casefold() not in self._waiting

    def _labels_image(self, path: Path, image: Path) -> bool:
        """Where the file names no image that can be found, the names decide."""
        written = str(_document(path).get("imagePath") or "")
        try:
            return _same(labelme.image_of(self._labels, path, written), image)
        except ValueError:
            return as_posix(written).name == image.name if written else path.stem == image.stem


def _same(first: Path, second: Path) -> bool:
    return first.resolve() == second.resolve()


def _document(path: Path) -> dict[str, Any]:
    """The content of a LabelMe file, and nothing for any other file."""
    try:
        document = read_json(path)
    except (ValueError, OSError):
        return {}
    return document if isinstance(document, dict) and "shapes" in document else {}


def _keep_copy(path: Path) -> None:
    """Its name does not end in .json, so that no tool takes it for labels."""
    names = chain([f"{path.name}.bak"], (f"{path.name}.{number}.bak" for number in count(2)))
    with replacing(next(copy for copy in map(path.with_name, names) if not copy.exists())) as partial:
        shutil.copyfile(path, partial)


def _instances(result: Result) -> Iterator[Instance]:
    """Shapes with few enough points to edit by hand."""
    tolerance = _TOLERANCE * max(result.width, result.height)
    for label, box, score, pieces in zip(
        result.labels, result.boxes.tolist(), result.scores, result.pieces, strict=True
    ):
        # Holes are filled: LabelMe could hold them only in a bitmap, which cannot be edited.
        rings = [cv2.approxPolyDP(piece[0].astype(np.float32), tolerance, closed=True)[:, 0] for piece in pieces]
        outline = [[ring.astype(float)] for ring in rings if len(ring) >= 3]
        yield Instance(label, tuple(box), outline or [[rectangle(*box)]], outlined=bool(outline), score=float(score))
