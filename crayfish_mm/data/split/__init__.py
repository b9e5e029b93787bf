"""Splitting by photograph or by animal, so that nothing in val or test has a sibling in train."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from crayfish_mm.data.records import SPLITS, Dataset, Problem
from crayfish_mm.data.split.groups import Groups
from crayfish_mm.data.split.options import SplitOptions
from crayfish_mm.data.split.saved import apply_split, save_split
from crayfish_mm.errors import CrayfishError

__all__ = ["SplitOptions", "apply_split", "save_split", "split_dataset"]

_DEFAULTS = SplitOptions()


def split_dataset(dataset: Dataset, options: SplitOptions = _DEFAULTS) -> Dataset:
    """Give every image a split, with at least one in train and one in val.

    Splits that the data came with are kept, and audited for leaks. If they lack val, it is carved from train. Images
    outside them join train, unless they have a sibling in val or test: then they join that.
    """
    if options.file:
        return apply_split(dataset, Path(options.file))
    groups = Groups(dataset.records, options)
    splits = [None if options.resplit else record.split for record in dataset.records]
    had_splits = any(splits)
    if options.folds:
        splits = [None if split == "val" else split for split in splits]
    free = _free_groups(groups, splits)
    weights = _weights(dataset, groups, options)
    order = np.random.default_rng(options.seed).permutation(len(free))
    free = [free[i] for i in order]

    def deal(members: list[list[int]], shares: Sequence[float]) -> list[list[list[int]]]:
        chosen = _apportion(np.array([weights[each].sum(axis=0) for each in members]), np.array(shares, dtype=float))
        return [[each for each, at in zip(members, chosen, strict=True) if at == part] for part in range(len(shares))]

    needed = 1 if "val" in splits else options.folds or 2
    if len(free) < needed:
        raise CrayfishError(_too_few(dataset, len(free), needed, had_splits))
    train, val, test = options.ratios
    with_test = bool(test) and not had_splits and len(free) > needed
    parts: Sequence[list[list[int]]]
    if "val" in splits:
        parts = [free]
    elif options.folds:
        *folds, held = deal(free, [(train + val) / options.folds] * options.folds + [test * with_test])
        parts = [
            [each for i, fold in enumerate(folds) if i != options.fold for each in fold],
            folds[options.fold],
            held,
        ]
    else:
        parts = deal(free, [train, val, test * with_test])
    for split, part in zip(SPLITS, parts, strict=False):
        for index in (index for members in part for index in members):
            splits[index] = split
    records = [replace(record, split=split) for record, split in zip(dataset.records, splits, strict=True)]
    result = replace(dataset, records=records)
    return result.with_problems([*groups.findings(records), *_absent_classes(result)])


def _free_groups(groups: Groups, splits: list[str | None]) -> list[list[int]]:
    """Each group's images that are in train or in no split. Those in none first follow a held-out sibling."""
    free = []
    for members in groups.members():
        given = {splits[index] for index in members}
        held = next((split for split in ("test", "val") if split in given), None)
        for index in members:
            splits[index] = splits[index] or held
        if loose := [index for index in members if splits[index] in ("train", None)]:
            free.append(loose)
    return free


def _weights(dataset: Dataset, groups: Groups, options: SplitOptions) -> NDArray[np.floating]:
    """(images, k) what each image adds to the things to balance: 1, its instances of each class, and its stratum."""
    strata = sorted(set(filter(None, groups.strata)))
    rows = []
    for record, stratum in zip(dataset.records, groups.strata, strict=True):
        counts = list(dataset.count([record]).values())
        classes = [] if options.stratify == "none" else [*counts, not any(counts)]
        rows.append([1, *classes, *(stratum == each for each in strata)])
    return np.array(rows, dtype=float)


def _apportion(groups: NDArray[np.floating], shares: NDArray[np.floating]) -> list[int]:
    """A part for each row of `groups`, so that every column is divided as nearly as can be by `shares`.

    Sainte-Laguë's rule, summed over the columns: a group goes to the part that is least full of what it holds. Groups
    that weigh most go first, as the light ones can then even things out. No part with a share is left empty.
    """
    portions = groups / np.maximum(groups.sum(axis=0), 1)
    importance = np.ones(groups.shape[1])
    importance[0] = max(groups.shape[1] - 1, 1)
    open_parts = np.flatnonzero(shares)
    wanted = shares[open_parts] / shares.sum()
    held = np.zeros((len(wanted), groups.shape[1]))
    chosen = [0] * len(groups)
    # Weights are compared by their order of magnitude only, so that the seeded order decides among the like.
    order = np.argsort(-np.floor(np.log2(portions.max(axis=1) * len(groups)) / 2 + 0.5), kind="stable")
    for done, index in enumerate(order):
        fullness = (held + portions[index] / 2) @ (importance * portions[index]) / wanted
        empty = held[:, 0] == 0
        if empty.sum() >= len(groups) - done:
            fullness[~empty] = np.inf
        part = fullness.argmin()
        held[part] += portions[index]
        chosen[index] = int(open_parts[part])
    return chosen


def _too_few(dataset: Dataset, found: int, needed: int, had_splits: bool) -> str:
    if had_splits and not found:
        return (
            f"{dataset.root}: every image is in val or test, so none is left to train on. Set data.split.resplit=True."
        )
    return (
        f"{dataset.root}: this split needs at least {needed} different photographs or animals, but the "
        f"{len(dataset.records):,} images make {found}. Label more or, if they are not copies, "
        "set data.split.find_copies=False."
    )


def _absent_classes(dataset: Dataset) -> Iterator[Problem]:
    total = dataset.count()
    for split, records in dataset.by_split().items():
        if absent := [name for name, number in dataset.count(records).items() if total[name] and not number]:
            effect = "learnt" if split == "train" else "scored there"
            message = f"{split} has no {', '.join(absent[:8])}: it cannot be {effect}"
            yield Problem("warning", "absent-class", ".", message)
