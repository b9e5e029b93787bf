"""Which images a model has learnt from, so that they stay out of its scores wherever it and the data are moved."""

from dataclasses import replace
from pathlib import Path, PurePosixPath

from crayfish_mm.data.records import Dataset, Record
from crayfish_mm.runtime.card import ModelCard


def images_by_split(dataset: Dataset) -> dict[str, dict[str, int]]:
    return {
        split: {record.name: _byte_size(record) for record in records}
        for split, records in dataset.by_split().items()
        if split
    }


def as_remembered(dataset: Dataset, card: ModelCard) -> Dataset | None:
    """`dataset` split as in the card's run, with new images in no split; None if it has none of that run's images.

    An image is recognised by its file name and size or, in the very folder of that run, by its path.
    """
    stored = [(split, name, size) for split, images in card.split.items() for name, size in images.items()]
    # Reversed, so that an image which was in two splits counts as trained on.
    by_file = {(PurePosixPath(name).name, size): split for split, name, size in reversed(stored)}
    by_name = {name: split for split, name, _ in stored}
    same_folder = Path(card.config["data"]["root"]) == dataset.root.resolve()
    records = []
    for record in dataset.records:
        split = by_file.get((PurePosixPath(record.name).name, _byte_size(record)))
        records.append(replace(record, split=by_name.get(record.name, split) if split or same_folder else None))
    return replace(dataset, records=records) if any(record.split for record in records) else None


def _byte_size(record: Record) -> int:
    return len(record.source) if isinstance(record.source, bytes) else record.source.stat().st_size
