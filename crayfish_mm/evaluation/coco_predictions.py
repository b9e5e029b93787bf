"""Another tool's predictions, as a COCO results list or a whole COCO file, lined up with a labelled data set."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import numpy as np
from pycocotools import mask as coco_mask
from pydantic import BaseModel, Field

from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.common.names import as_posix, name_key
from crayfish_mm.common.text import Coordinate, describe, read_json
from crayfish_mm.data.formats.coco_schema import EMPTY_IS_NONE, CocoFile, CocoImage, CocoRle, polygon_pieces
from crayfish_mm.data.geometry import rle_window
from crayfish_mm.data.records import Dataset, Record
from crayfish_mm.detection.shapes import Rle, pieces_to_rle, runs_to_rle
from crayfish_mm.evaluation.objects import Objects

_Length = Annotated[Coordinate, Field(ge=0)]


class _Prediction(BaseModel):
    image_id: int | str | None = None
    file_name: str | None = None
    category_id: int | str | None = None
    category_name: str | None = None
    score: Annotated[float, Field(ge=0, le=1)]
    bbox: Annotated[tuple[Coordinate, Coordinate, _Length, _Length] | None, EMPTY_IS_NONE] = None
    segmentation: Annotated[list[Any] | dict[str, Any] | None, EMPTY_IS_NONE] = None


class CocoPredictions:
    """A file of predictions, matched to the labelled images and classes.

    Names decide wherever the file gives them. Bare ids mean those of the labels' own COCO file.

    Args:
        split: The one to score. By default, test if the file has predictions there, and else val.

    Attributes:
        splits: The images with a person's labels by split, or under "all" where it has none.
        split: The one to score.
    """

    def __init__(self, path: Path, dataset: Dataset, aliases: Mapping[str, str | None], split: str | None) -> None:
        self._path, self._dataset = path, dataset
        self._names = {name_key(name): name for name in dataset.classes}
        self._aliases = {name_key(alias): target for alias, target in aliases.items()}
        if not (checked := [record for record in dataset.records if not record.model_made]):
            raise CrayfishError(f"{dataset.root} has only a model's pre-labels, which are never scored until checked")
        by_split = replace(dataset, records=checked).by_split()
        self.splits = {name or "all": records for name, records in by_split.items() if name or len(by_split) == 1}
        if split and split not in self.splits and "all" not in self.splits:
            raise CrayfishError(f"{dataset.root} has no {split} images; it has {', '.join(self.splits)}")

        with self._reading():
            stored = read_json(path)
            stored = {"annotations": stored} if isinstance(stored, list) else stored
            if not isinstance(stored, dict) or "annotations" not in stored:
                raise ValueError("not COCO predictions: expected a list of results, or a file with `annotations`")
            document = CocoFile.model_validate(stored)
            self._pictures = {str(each.id): each for each in document.images}
            self._categories = {str(each.id): each.name for each in document.categories}
        entries = []
        for number, values in enumerate(document.annotations or (), 1):
            with self._reading(number):
                if not isinstance(values, dict) or "score" not in values:
                    raise ValueError("it has no score. Is this a file of labels rather than predictions?")
                entries.append(_Prediction.model_validate(values))
        boxes = [entry.bbox for entry in entries if entry.bbox]
        if boxes and 0 < np.max(boxes) <= 1:
            raise CrayfishError(f"{path}: every bbox lies between 0 and 1, but COCO boxes are in pixels")
        outlined = any(each.outlined for record in dataset.records for each in record.instances)
        self.has_masks = outlined and any(entry.segmentation for entry in entries)

        self._rows: dict[Record, list[tuple[list[float], int, float, Rle | None]]] = defaultdict(list)
        records = self._find_images(entries, split)
        for number, (entry, record) in enumerate(zip(entries, records, strict=True), 1):
            with self._reading(number):
                self._add(entry, record)
        self.split = self._choose_split(split)

    def covers(self, split: str) -> bool:
        return any(record in self._rows for record in self.splits.get(split, ()))

    def objects(self, records: Sequence[Record]) -> list[Objects]:
        found = []
        for record in records:
            rows = sorted(self._rows.get(record, ()), key=lambda row: -row[2])
            boxes, class_ids, scores, rles = zip(*rows, strict=True) if rows else ((),) * 4
            corners = np.array(boxes, np.float64).reshape(-1, 4)
            corners[:, 2:] += corners[:, :2]
            ids, crowd = np.array(class_ids, np.int64), np.zeros(len(rows), np.bool_)
            found.append(Objects(corners, ids, np.array(scores, np.float64), crowd, rles))
        return found

    def warnings(self) -> list[str]:
        """Signs that the file is not what the scores take it for."""
        records, said = self.splits[self.split], []
        found = list(zip(records, self.objects(records), strict=True))
        if bare := sum(not len(objects) and bool(record.instances) for record, objects in found):
            said.append(f"{bare:,} of {len(records):,} images have labels but no predictions, and count as missed")
        beyond = np.concatenate([(o.boxes[:, 2:] > np.multiply((r.width, r.height), 1.1)).any(1) for r, o in found])
        if beyond.sum() > 0.1 * len(beyond):
            said.append(f"{beyond.mean():.0%} of the boxes go well beyond their image; bbox is x, y, width, height")
        return said

    @contextmanager
    def _reading(self, number: int | None = None) -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError) as error:
            raise CrayfishError(
                f"{self._path}{f', prediction {number}' if number else ''}: {describe(error)}"
            ) from None

    def _choose_split(self, asked: str | None) -> str:
        choices = ["all"] if "all" in self.splits else [asked] if asked else ["test", "val"]
        for name in choices:
            if self.covers(name) or (not self._rows and name in self.splits):
                return name
        where = " and ".join(name for name in self.splits if self.covers(name)) or "no split"
        raise CrayfishError(f"{self._path} has no predictions for {' or '.join(choices)} images, only for {where}")

    def _find_images(self, entries: Sequence[_Prediction], split: str | None) -> list[Record]:
        """Each prediction's image. Exports often number each split afresh, and then only `split` can tell."""
        by_id, by_stem = defaultdict(list), defaultdict(list)
        for record in self._dataset.records:
            by_id[str(record.image_id)].append(record)
            by_stem[_stem(PurePosixPath(record.name).stem)].append(record)
        has_ids = by_id.pop("None", None) is None

        def look_up(image_id: int | str | None, name: str | None) -> Record:
            if name is None and image_id is None:
                raise ValueError("it has no image_id")
            by_number = name is None and has_ids and (str(image_id) in by_id or isinstance(image_id, int))
            found = by_id.get(str(image_id), []) if by_number else _named(name or str(image_id), by_stem)
            what = f"the id {image_id}" if by_number else f"the name {name or str(image_id)!r}"
            if not found:
                raise ValueError(f"no labelled image in {self._dataset.root} has {what}. {_SAME_LABELS}")
            held_out = [record for record in found if record.split == split] if len(found) > 1 else found
            if len(held_out) != 1:
                some = " and ".join(record.name for record in found[:3])
                raise ValueError(f"{what} fits {some}; say which with --split, or give one label file as --data")
            return held_out[0]

        known: dict[tuple[int | str | None, str | None], Record] = {}
        for number, entry in enumerate(entries, 1):
            if (key := (entry.image_id, entry.file_name)) not in known:
                with self._reading(number):
                    if self._pictures and str(entry.image_id) not in self._pictures:
                        raise ValueError(f"the file's `images` have no id {entry.image_id}")
                    picture = self._pictures.get(str(entry.image_id), CocoImage(id=0))
                    known[key] = record = look_up(entry.image_id, entry.file_name or picture.file_name)
                    _check_size("its image", picture.width, picture.height, record)
        return [known[entry.image_id, entry.file_name] for entry in entries]

    def _class_of(self, entry: _Prediction, record: Record) -> str | None:
        number = str(entry.category_id)
        name = entry.category_name or self._categories.get(number)
        if name is None:
            ids = {str(number): name for name, number in record.category_ids.items()}
            if entry.category_id is None:
                raise ValueError("it has no category_id")
            if self._categories:
                raise ValueError(f"the file's `categories` have no id {number}")
            if number in ids:
                return ids[number]
            if number.lstrip("-").isdigit():
                if not ids:
                    raise ValueError(f"{self._dataset.format} labels give category_id {number} no name. {_SAME_LABELS}")
                listed = ", ".join(f"{key} = {name}" for key, name in list(ids.items())[:12])
                raise ValueError(f"the labels have no category_id {number}; they have {listed}. {_SAME_LABELS}")
            name = number
        target = self._aliases.get(name_key(name), name)
        if target is not None and name_key(target) not in self._names:
            raise ValueError(
                f"the labels have no class {target!r}. {suggest(target, self._dataset.classes)} "
                "Rename it, or map it in data.read.aliases"
            )
        return target and self._names[name_key(target)]

    def _add(self, entry: _Prediction, record: Record) -> None:
        if (name := self._class_of(entry, record)) is None:
            return
        if not entry.bbox and not entry.segmentation:
            raise ValueError("it has neither a bbox nor a segmentation")
        rle = _mask(entry.segmentation or [], record) if self.has_masks or not entry.bbox else None
        box = list(entry.bbox or coco_mask.toBbox(rle))
        self._rows[record].append((box, self._dataset.classes.index(name), entry.score, rle))


_SAME_LABELS = "Give the COCO file that the tool used as --data, or predictions with `images` and `categories`"


def _stem(text: str) -> str:
    """A key for a file's stem. Tools that take the stem for an id write 000012 as the number 12."""
    return text.lstrip("0") if text.isdigit() else text.casefold()


def _named(name: str, by_stem: Mapping[str, list[Record]]) -> list[Record]:
    """The images of this stem whose paths end most like `name`."""
    path = as_posix(name)
    found = by_stem.get(_stem(path.name)) or by_stem.get(_stem(path.stem), [])

    def likeness(record: Record) -> list[bool]:
        parts = (*PurePosixPath(record.name).parts[::-1], *[""] * len(path.parts))
        return [own == given for own, given in zip(parts, path.parts[::-1], strict=False)]

    return [record for record in found if likeness(record) == max(map(likeness, found))]


def _check_size(what: str, width: int | None, height: int | None, record: Record) -> None:
    if width and height and (width, height) != (record.width, record.height):
        raise ValueError(
            f"{what} is {width}x{height}, but {record.name} is {record.width}x{record.height}; "
            "predictions must be in pixels of the upright original"
        )


def _mask(segmentation: list[Any] | dict[str, Any], record: Record) -> Rle:
    height, width = record.height, record.width
    if isinstance(segmentation, dict):
        runs = CocoRle.model_validate(segmentation)
        _check_size("its mask", *runs.size[::-1], record)
        rle_window(runs.counts, height, width)  # It checks the runs, which pycocotools takes on trust.
        if isinstance(runs.counts, str):
            return {"size": [height, width], "counts": runs.counts}
        return runs_to_rle(runs.counts, height, width)
    rings = [ring for (ring,) in polygon_pieces(segmentation) if len(ring) >= 3] if segmentation else []
    if any(np.abs(ring).max() > 10 * max(width, height) for ring in rings):
        raise ValueError(f"its polygon lies far outside {record.name}, which is {width}x{height}")
    return pieces_to_rle([[ring] for ring in rings], height, width)
