"""Splitting by photograph or by animal, so that nothing in val or test has a sibling in train."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from types import MappingProxyType

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.data.records import SPLITS, Dataset, Problem, Record
from crayfish_mm.data.split.dealing import Group, deal
from crayfish_mm.data.split.groups import Groups
from crayfish_mm.data.split.options import SplitOptions
from crayfish_mm.data.split.saved import apply_split, save_split

__all__ = ["SplitOptions", "apply_split", "save_split", "split_dataset"]

_DEFAULTS = SplitOptions()
_HELD_OUT = ("test", "val")


def split_dataset(
    dataset: Dataset, options: SplitOptions = _DEFAULTS, earlier: Mapping[str, str] = MappingProxyType({})
) -> Dataset:
    """Give every image a split, with at least one in train and one in val.

    Splits that the data came with are kept, and audited for leaks. If they lack val, it is carved from train. Images
    outside them join train, unless they have a sibling in val or test: then they join that. A model's pre-labels join
    train, or no split where val or test has a claim to the image.

    Args:
        earlier: By name, the split that images had for the weights that training starts from. What those have learnt
            is always in train. The others keep their split, unless the data has splits of its own.
    """
    learnt = {name for name, split in earlier.items() if split == "train"}
    if options.file:
        return _without_learnt_held_out(apply_split(dataset, Path(options.file)), learnt)

    records = [replace(record, split=None) if options.resplit else record for record in dataset.records]
    given = replace(dataset, records=records)
    had_splits = any(record.split for record in records if not record.model_made)
    splits = [record.split for record in records]
    if not had_splits and not options.resplit:
        splits = [record.split or earlier.get(record.name) for record in records]
    if options.folds:
        splits = [None if split == "val" else split for split in splits]
    splits = ["train" if record.name in learnt else split for record, split in zip(records, splits, strict=True)]

    groups = Groups(records, options)
    free = _free_groups(groups, records, splits, learnt)
    checked = [index for index, record in enumerate(records) if not record.model_made]
    if had_splits and free and any(splits[index] == "val" for index in checked):
        dealt = ["train"] * len(free)
    else:
        traits = [_traits(record, stratum, options) for record, stratum in zip(records, groups.strata, strict=True)]
        loose = {index for members in free for index in members}
        placed = [[traits[i] for i in checked if splits[i] == split and i not in loose] for split in SPLITS]
        needed = options.folds or sum(not each for each in placed[:2])
        if len(free) < needed:
            raise CrayfishError(_too_few(given, len(free), needed, had_splits, len(learnt)))
        to_deal = [
            Group(_name([records[i] for i in each]), len(each), frozenset().union(*(traits[i] for i in each)))
            for each in free
        ]
        with_test = not had_splits and (len(free) > needed or bool(placed[2]))
        dealt = _deal(to_deal, options, with_test, [set().union(*each) if each else None for each in placed])
    for members, split in zip(free, dealt, strict=True):
        for index in members:
            splits[index] = split
    _place_prelabels(groups, records, splits)

    result = replace(dataset, records=[replace(each, split=split) for each, split in zip(records, splits, strict=True)])
    return result.with_problems([*groups.findings(result.records), *_moved(given, learnt), *_absent_classes(result)])


def _free_groups(
    groups: Groups, records: Sequence[Record], splits: list[str | None], learnt: set[str]
) -> list[list[int]]:
    """Each group's checked images that are in train or in no split, and so may be dealt.

    Those in no split first follow a sibling that has been learnt or, failing that, one that is held out.
    """
    free = []
    for members in groups.members():
        is_learnt = any(records[index].name in learnt for index in members)
        checked = [index for index in members if not records[index].model_made]
        given = {splits[index] for index in checked}
        lead = "train" if is_learnt else next((split for split in _HELD_OUT if split in given), None)
        for index in checked:
            splits[index] = splits[index] or lead
        if not is_learnt and (loose := [index for index in checked if splits[index] in ("train", None)]):
            free.append(loose)
    return free


def _traits(record: Record, stratum: str | None, options: SplitOptions) -> set[str]:
    classes = {f"class {each.label}" for each in record.instances if not each.crowd and options.stratify != "none"}
    return classes | ({f"value {stratum}"} if stratum else set())


def _name(group: Sequence[Record]) -> str:
    """The name by which a group's place in the split is drawn.

    Stays the same when the group gains a copy such as `a_flipped.jpg`, or a file is saved in another format.
    """
    return min(
        (str(PurePosixPath(record.name).with_suffix("")) for record in group), key=lambda name: (len(name), name)
    )


def _deal(groups: Sequence[Group], options: SplitOptions, with_test: bool, present: list[set[str] | None]) -> list[str]:
    if not groups:
        return []
    train, val, test = options.ratios
    if not options.folds:
        return [SPLITS[part] for part in deal(groups, [train, val, test * with_test], options.seed, present)]
    names = ["val" if fold == options.fold else "train" for fold in range(options.folds)] + ["test"]
    shares = [(train + val) / options.folds] * options.folds + [test * (with_test and len(groups) > options.folds)]
    return [names[part] for part in deal(groups, shares, options.seed)]


def _place_prelabels(groups: Groups, records: Sequence[Record], splits: list[str | None]) -> None:
    for members in groups.members():
        held_out = any(splits[index] in _HELD_OUT for index in members)
        for index in members:
            if records[index].model_made:
                splits[index] = None if held_out else "train"


def _without_learnt_held_out(dataset: Dataset, learnt: set[str]) -> Dataset:
    records = [replace(each, split="train") if each.split and each.name in learnt else each for each in dataset.records]
    result = replace(dataset, records=records).with_problems(_moved(dataset, learnt))
    if dataset.subset("val") and not result.subset("val"):
        raise CrayfishError(f"{dataset.root}: the starting weights have learnt every val image of the saved split")
    return result


def _moved(dataset: Dataset, learnt: set[str]) -> Iterator[Problem]:
    for record in dataset.records:
        if record.name in learnt and record.split in _HELD_OUT:
            message = f"goes from {record.split} to train, because the starting weights have learnt it"
            yield Problem("warning", "already-learnt", record.name, message, image=record.name)


def _too_few(dataset: Dataset, found: int, needed: int, had_splits: bool, learnt: int) -> str:
    start = f"{dataset.root}: this split needs at least {needed} different photographs or animals"
    if prelabels := sum(record.model_made for record in dataset.records):
        return (
            f"{start} whose labels a person has checked, but has {found}. {prelabels:,} label files are a model's "
            "pre-labels, which are never scored: correct some, or mark them as checked."
        )
    if learnt:
        return f"{start} that the starting weights have not learnt, but has {found}. Label more photographs."
    if had_splits and not found:
        return (
            f"{dataset.root}: every image is in val or test, so none is left to train on. Set data.split.resplit=True."
        )
    return (
        f"{start}, but the {len(dataset.records):,} images make {found}. Label more or, if they are not copies, "
        "set data.split.find_copies=False."
    )


def _absent_classes(dataset: Dataset) -> Iterator[Problem]:
    total = dataset.count()
    for split, records in dataset.by_split().items():
        absent = [name for name, number in dataset.count(records).items() if total[name] and not number]
        if split and absent:
            effect = "learnt" if split == "train" else "scored there"
            message = f"{split} has no {', '.join(absent[:8])}: it cannot be {effect}"
            yield Problem("warning", "absent-class", ".", message)
