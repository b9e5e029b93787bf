"""`--format labelme`: a label file for each image, to correct by hand."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from crayfish_mm.data import geometry
from crayfish_mm.data.formats.labelme import labelme_content
from crayfish_mm.data.formats.prelabel_files import PrelabelFiles
from crayfish_mm.data.records import Instance, Record
from crayfish_mm.detection.shapes import Piece
from crayfish_mm.inference.results import Result
from crayfish_mm.inference.writers.base import Job, Writer

_TOLERANCE = 1 / 1000
"""How far a pre-label may stray from the mask, as a share of the image's long side."""
_MANY_POINTS, _SHARE_OF_WIDTH = 32, 0.15
"""A polygon with more points than this may stray further, up to this share of its own mean width."""


class PrelabelWriter(Writer):
    """Collects pre-labels in the job's scratch folder, until `place` puts them among the results."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._files, self._scratch = PrelabelFiles(job.out), job.scratch
        self._waiting: list[tuple[Path, Path]] = []

    def add(self, image: Path, name: Path, result: Result) -> None:
        """`name` is the image's path within its source folder."""
        path, staged = self._files.claim(image, name), self._scratch / f"{len(self._waiting)}.json"
        staged.write_bytes(prelabel_content(image, path, result, instances_of(result), {}))
        self._waiting.append((staged, path))

    def place(self) -> dict[str, int]:
        """Each file is judged only now, since somebody may have corrected it during the run. Returns the counts."""
        for staged, path in self._waiting:
            self._files.place(path, staged.read_bytes())
        return dict(self._files.counts)


def instances_of(result: Result) -> Iterator[Instance]:
    """As labels. One without a mask is its box."""
    for label, box, score, pieces in zip(
        result.labels, result.boxes.tolist(), result.scores.tolist(), result.pieces, strict=True
    ):
        yield Instance(label, tuple(box), pieces or [[geometry.rectangle(*box)]], outlined=bool(pieces), score=score)


def named_instances(result: Result, names: Mapping[str, str]) -> list[Instance]:
    """Those of the classes in `names`, under those names. A body part has the number of its animal, from 1."""
    owners = {
        index: number for number, animal in enumerate(result.animals, 1) if animal.from_parts for index in animal.parts
    }
    return [
        replace(each, label=names[str(each.label)], animal=owners.get(index))
        for index, each in enumerate(instances_of(result))
        if each.label in names
    ]


def prelabel_content(
    image: Path, path: Path, result: Result, found: Iterable[Instance], notes: Mapping[str, Any]
) -> bytes:
    """The label file `path` for `image`. `found` are shapes from its `result`, and `notes` go into the file's mark."""
    instances = [editable(each, max(result.width, result.height)) for each in found]
    grouped = {"group_id": "animal"} if any(each.animal for each in instances) else {}
    record = Record(image.name, image, result.width, result.height, instances, model_made=True)
    return labelme_content(record, path, {**notes, **grouped})


def editable(instance: Instance, long_side: int) -> Instance:
    """With few enough points to edit by hand. Holes are filled: LabelMe could hold them only in a bitmap."""
    if instance.outlined and (pieces := editable_pieces(instance.pieces, long_side)):
        return replace(instance, pieces=pieces)
    return replace(instance, pieces=[[geometry.rectangle(*instance.box)]], outlined=False)


def editable_pieces(pieces: Sequence[Piece], long_side: int) -> list[Piece]:
    edited = []
    for outer, *_ in pieces:
        tolerance = _TOLERANCE * long_side
        mean_width = 2 * geometry.area([[outer]]) / np.linalg.norm(outer - np.roll(outer, 1, axis=0), axis=1).sum()
        fewer = geometry.simplified([[outer]], tolerance)
        while (
            fewer and len(fewer[0][0]) > _MANY_POINTS and (tolerance := 1.15 * tolerance) < _SHARE_OF_WIDTH * mean_width
        ):
            fewer = geometry.simplified([[outer]], tolerance)
        edited += fewer
    return edited
