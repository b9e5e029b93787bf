"""A split as a file: the names of each split's images."""

from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import write_json
from crayfish_mm.common.text import describe, read_json
from crayfish_mm.data.records import SPLITS, Dataset, Problem

_VERSION = 1


class _Saved(BaseModel):
    version: int = _VERSION
    train: list[str]
    val: list[str]
    test: list[str] = []


def spare_other_split(dataset: Dataset, path: Path) -> None:
    """Refuse a `path` that holds anything but this very split: earlier runs and papers may rest on it."""
    if path.exists() and read_split(path) != {each.name: each.split for each in dataset.records if each.split}:
        raise CrayfishError(f"{path} holds a different split, which is never overwritten; give another name")


def save_split(dataset: Dataset, path: Path) -> None:
    names = {split: [record.name for record in dataset.subset(split)] for split in SPLITS}
    write_json(path, {"version": _VERSION, **names})


def read_split(path: Path) -> dict[str, str]:
    """The split of each image."""
    try:
        saved = _Saved.model_validate(read_json(path))
    except (ValueError, OSError) as error:
        raise CrayfishError(f"{path}: not a saved split: {describe(error)}") from None
    if saved.version != _VERSION:
        raise CrayfishError(f"{path}: a split of version {saved.version}, but this release reads version {_VERSION}")
    places: dict[str, str] = {}
    for split in SPLITS:
        for name in getattr(saved, split):
            if places.setdefault(name, split) != split:
                raise CrayfishError(f"{path}: {name} is in both {places[name]} and {split}")
    return places


def apply_split(dataset: Dataset, path: Path) -> Dataset:
    """Put images where a saved split says.

    Images that it does not name join no split and are reported: in train they might be copies of test images, and in
    val or test they would change what the score means. Nor does a val or test image whose labels are now a model's.
    """
    places = read_split(path)
    if gone := sorted(places.keys() - {record.name for record in dataset.records}):
        raise CrayfishError(
            f"{path}: {len(gone):,} of its {len(places):,} images are not among the labelled ones in {dataset.root}, "
            f"such as {gone[0]}. Restore them, or make a new split."
        )
    records = [replace(record, split=places.get(record.name)) for record in dataset.records]
    message = f"is not in the saved split {path.name} and is left out. Make a new split to use it"
    new = (
        Problem("warning", "not-in-split", each.name, message, image=each.name) for each in records if not each.split
    )
    result = replace(dataset, records=records).with_problems(new)
    checked = [replace(each, split=None) if each.model_made and each.split != "train" else each for each in records]
    return replace(result, records=checked)
