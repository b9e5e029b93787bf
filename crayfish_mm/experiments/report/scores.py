"""Scoring runs on the report's split, from predictions that are made once and kept in the cache folder."""

import hashlib
import json
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from crayfish_mm import __version__
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import cache_folder, replacing
from crayfish_mm.data.formats import ReadOptions, read_dataset
from crayfish_mm.data.records import Dataset, Record
from crayfish_mm.data.sample import locate
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.detection.shapes import Rle
from crayfish_mm.evaluation.evaluator import Evaluator
from crayfish_mm.evaluation.objects import Objects
from crayfish_mm.experiments.report.groups import Fold
from crayfish_mm.experiments.report.runs import Run
from crayfish_mm.inference.predictor import Predictor
from crayfish_mm.training.hardware import pick_device
from crayfish_mm.training.provenance import first_edit, own_images
from crayfish_mm.workflows.evaluate import detect_all

_FOLDER = "predictions-1"
_DRIFT = 0.01
"""A change in mAP that is too large to put down to another device or precision."""


class DataFinder:
    """Looks for a fold's images in `data`, and then where its runs had them.

    Attributes:
        changes: For each fold whose labels have been edited since its runs, the first edit.
    """

    def __init__(self, data: str | Path | None, split: str) -> None:
        self._data, self._split = data, split
        self._datasets: dict[str, Dataset | str] = {}
        self.used_data = False
        self.changes: list[str] = []

    def find(self, fold: Fold) -> str | None:
        """Fill in `fold.records`, or say why not."""
        reasons = []
        for root in [*([self._data] if self._data else []), None]:
            for card, settings in ((run.card, run.settings) for run in fold.runs if run.card and run.settings):
                try:
                    fold.records = self._records(root or settings.data.root, settings.data.read, card)
                except CrayfishError as error:
                    reasons.append(str(error))
                else:
                    self.used_data |= root is not None
                    return None
        return reasons[0] if reasons else "no run has a readable best.ckpt"

    def _records(self, root: str | Path | None, options: ReadOptions, card: ModelCard) -> list[Record]:
        if not (wanted := len(card.images.get(self._split, ()))):
            raise CrayfishError(f"the runs' split has no {self._split} images")
        if root is None:
            raise CrayfishError("this machine does not know where their data is")
        if (key := repr((root, options, card.classes))) not in self._datasets:
            try:
                self._datasets[key] = read_dataset(locate(root), options, card.classes)
            except (CrayfishError, OSError) as error:
                self._datasets[key] = str(error)
        if isinstance(dataset := self._datasets[key], str):
            raise CrayfishError(dataset)
        if len(records := own_images(dataset, card).subset(self._split)) != wanted:
            raise CrayfishError(f"{root} has {len(records):,} of the runs' {wanted:,} {self._split} images")
        self.changes += filter(None, [first_edit(card, dataset)])
        return records


def evaluator_for(run: Run, records: Sequence[Record]) -> Evaluator:
    assert run.card and run.settings
    return Evaluator(records, run.card.classes, "segm" in run.kinds, run.settings.max_det, run.card.sexing)


def score_run(run: Run, records: Sequence[Record], split: str, device: str, precision: str) -> None:
    """Fill in `run.metrics`, at the threshold that it chose on val. What cannot predict keeps its stored val scores."""
    if records and run.card and run.settings:
        try:
            evaluator = evaluator_for(run, records)
            run.found = _predictions(run.checkpoint, evaluator, device, precision)
            run.metrics = evaluator.score(run.found, run.stored["threshold"]).metrics
        except CrayfishError as error:
            run.warnings.append(f"it cannot be run: {error}")
    if split != "val":
        run.left_out = None if run.metrics else f"scoring it on {split} needs its data and its best.ckpt"
    elif not run.metrics:
        run.metrics = run.stored
    else:
        for key in (f"{kind}_mAP" for kind in run.kinds):
            if abs((now := run.metrics[key]) - (then := run.stored[key])) > _DRIFT:
                run.warnings.append(
                    f"its {key} is {now:.3f} here but {then:.3f} in metrics.json; have the labels or the code changed?"
                )


def _predictions(checkpoint: Path, evaluator: Evaluator, device: str, precision: str) -> list[Objects]:
    """A run's predictions on these images, from the cache if they are there.

    The cache is keyed by the checkpoint's bytes and the images, so labels may change and folders may move.
    """
    with checkpoint.open("rb") as file:
        key = hashlib.file_digest(file, "sha256")
    key.update(f"{__version__} {pick_device(device).type} {precision} {evaluator.max_per_image}".encode())
    for record in evaluator.records:
        status = record.source.stat() if isinstance(record.source, Path) else None
        key.update(repr((record.name, (status.st_size, status.st_mtime_ns) if status else record.source)).encode())
    path = cache_folder(_FOLDER) / f"{key.hexdigest()[:32]}.npz"
    with suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
        return _load(path)
    found = detect_all(Predictor(checkpoint, device=device, precision=precision), evaluator)
    with suppress(OSError):  # A full or read-only cache only costs time.
        _save(path, found)
    return found


def _save(path: Path, found: Sequence[Objects]) -> None:
    rles = json.dumps([list(objects.rles) for objects in found]).encode()
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez_compressed(
            file,
            boxes=np.concatenate([objects.boxes for objects in found]),
            class_ids=np.concatenate([objects.class_ids for objects in found]),
            scores=np.concatenate([objects.scores for objects in found]),
            rles=np.frombuffer(rles, np.uint8),
        )


def _load(path: Path) -> list[Objects]:
    with path.open("rb") as file, np.load(file) as stored:
        rles: list[list[Rle | None]] = json.loads(stored["rles"].tobytes())
        ends = np.cumsum([len(own) for own in rles])[:-1]
        boxes, class_ids, scores = (np.split(stored[name], ends) for name in ("boxes", "class_ids", "scores"))
    crowds = [np.zeros(len(own), np.bool_) for own in rles]
    return [Objects(*parts) for parts in zip(boxes, class_ids, scores, crowds, rles, strict=True)]
