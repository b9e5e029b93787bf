"""A teacher's answers as labels for a student, and how well the two then agree."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import write_json
from crayfish_mm.common.notices import progress_bar, warn_once
from crayfish_mm.common.prefetch import prefetch
from crayfish_mm.data import geometry
from crayfish_mm.data.records import Instance, Record
from crayfish_mm.detection.boxes import box_areas, box_intersections
from crayfish_mm.inference.predictor import Predictor
from crayfish_mm.inference.results import Result
from crayfish_mm.inference.writers.labelme import instances_of

_DOUBTFUL = 0.5
"""From this share of the teacher's threshold, an instance is too likely to be taught as background."""
_COVERED = 0.5
_TOLERANCE = 1 / 2000  # of the image's long side
_VERSION = 1


def pseudo_labels(teacher: Predictor, images: Mapping[str, Path], names: Mapping[str, str]) -> Iterator[Record]:
    """A record for each image in which the teacher is sure of something. Its silence does not show that none is there.

    Args:
        names: The student's name for each of the teacher's classes that it is to learn.
    """
    photos = prefetch(teacher.read, images.values())
    for (name, image), photo in zip(progress_bar(images.items(), unit="image"), photos, strict=True):
        try:
            decoded = photo.result()
        except CrayfishError as error:
            warn_once(f"{error}; it is left out")
            continue
        instances = _instances(teacher(decoded, conf=_DOUBTFUL * teacher.conf), teacher.conf, names)
        if not all(each.crowd for each in instances):
            yield Record(name, image, decoded.width, decoded.height, instances, model_made=True)


def _instances(result: Result, threshold: float, names: Mapping[str, str]) -> list[Instance]:
    """Doubtful instances become ignored regions, unless they only repeat better ones."""
    instances, sure = [], result.scores >= threshold
    tolerance = _TOLERANCE * max(result.width, result.height)
    for index, each in enumerate(instances_of(result)):
        if each.label not in names or (not sure[index] and _share_under(result, index, sure) > _COVERED):
            continue
        if pieces := list(filter(geometry.has_area, geometry.simplified(each.pieces, tolerance))):
            instances.append(replace(each, label=names[str(each.label)], pieces=pieces, crowd=not sure[index]))
    return instances


def _share_under(result: Result, index: int, others: np.ndarray) -> float:
    if not others.any():
        return 0
    if result.masks is None:
        own = result.boxes[[index]].astype(float)
        return float(box_intersections(own, result.boxes[others].astype(float)).max() / box_areas(own)[0])
    union = coco_mask.merge([result.rles[other] for other in np.flatnonzero(others)])
    return float(coco_mask.iou([result.rles[index]], [union], [1]).item())  # For a crowd, IoU is the share within it.


def save_pseudo_labels(path: Path, records: Sequence[Record], classes: Sequence[str], key: str) -> None:
    """`key` says what they were made from."""

    def plain(each: Instance) -> dict[str, Any]:
        pieces = [[geometry.rounded(ring) for ring in piece] for piece in each.pieces]
        return {"label": each.label, "pieces": pieces, "outlined": each.outlined, "crowd": bool(each.crowd)}

    images = [
        {
            "name": r.name,
            "width": r.width,
            "height": r.height,
            "split": r.split,
            "labels": list(map(plain, r.instances)),
        }
        for r in records
    ]
    write_json(path, {"version": _VERSION, "key": key, "classes": list(classes), "taught": images}, indent=None)


def read_pseudo_labels(path: Path, root: Path) -> tuple[list[Record], list[str], str]:
    """What `save_pseudo_labels` took. The records' names are paths from `root`."""

    def instance(label: str, pieces: list[Any], outlined: bool, crowd: bool) -> Instance:
        rings = [[np.array(ring) for ring in piece] for piece in pieces]
        return Instance(label, geometry.bounds(rings), rings, outlined, crowd)

    def record(name: str, width: int, height: int, split: str | None, labels: list[Any]) -> Record:
        plain = Record(name, root / name, width, height, [instance(**each) for each in labels])
        return replace(plain, split=split, model_made=True)

    try:
        stored = json.loads(path.read_bytes())
        return [record(**each) for each in stored["taught"]], stored["classes"], stored["key"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CrayfishError(f"{path}: the teacher's labels are missing or damaged. Start a new run") from error
