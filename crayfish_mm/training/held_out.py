"""Choosing the images to score a model on: none that it has learnt, and none whose labels a model wrote."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.data.formats import read_dataset
from crayfish_mm.data.records import Dataset, Record
from crayfish_mm.data.sample import locate
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.training.provenance import Match, lacks_looks, recognise, with_looks
from crayfish_mm.training.settings import DataSettings


@dataclass(frozen=True)
class HeldOut:
    """`warnings` are those from reading the labels, and say what was left out."""

    split: str
    records: list[Record]
    warnings: list[str]


def read_for_model(card: ModelCard, data: DataSettings, labels_needed: bool = True) -> tuple[Dataset, dict[str, Match]]:
    """The data split for this model, and which of its images the model's run knew.

    Those keep the split that they had in the run, and new images keep the data's own. Pre-labels stay only in train.
    """
    if data.root is None:
        raise CrayfishError("this machine does not know where the model's data is; give it with --data")
    dataset = read_dataset(locate(data.root), data.read, card.classes, labels_needed)
    matches = recognise(dataset, card)
    records = []
    for record in dataset.records:
        match = matches.get(record.name)
        split = match.split if match else record.split
        if split == "train" or not (record.model_made or (match and match.extra)):
            records.append(replace(record, split=split))
    return replace(dataset, records=records), matches


def held_out(card: ModelCard, data: DataSettings, split: str | None) -> HeldOut:
    """With no `split` asked for, that is test or, failing that, val.

    Data that has no splits, and is not the run's own, is scored as "all", without any image that the run learnt from.
    """
    dataset, matches = read_for_model(card, data)
    splits = dataset.by_split()
    new = [record for record in splits.get(None, []) if not record.model_made]
    warnings = [*reading_warnings(dataset), *_unsure(card, dataset, matches)]
    for name in [split] if split else ["test", "val"]:
        records, in_run = splits.get(name, []), len(card.images.get(name, ()))
        known = sum(record.name in matches for record in records)
        # A few of the run's images among new photographs do not make the folder the run's data.
        if records and (split or not new or known < len(records) or 2 * known > in_run):
            if 0 < known < in_run:
                warnings.append(f"only {known:,} of the run's {in_run:,} {name} images are here")
            if new:
                warnings.append(f"{len(new):,} images are new since the run and in no split, so they are left out")
            if not known:
                warnings += _learnt_left_out(matches)
            return HeldOut(name, records, warnings)
    if new and not (split and matches):
        return HeldOut("all", [*new, *splits.get("test", [])], [*warnings, *_learnt_left_out(matches)])
    learnt = sum(match.split == "train" for match in matches.values())
    found = [f"{len(records):,} in {name or 'no split'}" for name, records in splits.items()]
    found += [f"the model has learnt {learnt:,} of them"] if learnt else []
    if prelabels := sum(problem.kind == "pre-label" for problem in dataset.problems):
        found.append(f"{prelabels:,} have a model's pre-labels, which are never scored until a person checks them")
    raise CrayfishError(f"{data.root} has no {split or 'test or val'} images for this model: {', '.join(found)}")


def reading_warnings(dataset: Dataset) -> Iterator[str]:
    """A line for each kind."""
    for (level, _), found in dataset.problems_by_kind().items():
        if level == "warning":
            yield f"{found[0]}" + (f" (and {len(found) - 1:,} more like it)" if found[1:] else "")


def _learnt_left_out(matches: Mapping[str, Match]) -> Iterator[str]:
    if used := [name for name, match in matches.items() if match.split != "test"]:
        yield f"the model was trained or tuned on {len(used):,} of the images, such as {used[0]}; they are not scored"


def _unsure(card: ModelCard, dataset: Dataset, matches: Mapping[str, Match]) -> Iterator[str]:
    if any(record.name not in matches for record in dataset.records) and lacks_looks(with_looks(card)):
        yield (
            "this model is from version 0.2.0 or earlier and its own data is no longer where it was, so it knows its "
            "training images by name and size only: renamed or re-saved copies of them would be scored"
        )
