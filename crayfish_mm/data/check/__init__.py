"""Every finding about a data set in one pass, with its counts and sizes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from math import sqrt
from pathlib import Path
from typing import Any

import numpy as np

from crayfish_mm.data import geometry
from crayfish_mm.data.formats import ReadOptions, scan_dataset
from crayfish_mm.data.records import Dataset, Problem
from crayfish_mm.data.split import SplitOptions, apply_split
from crayfish_mm.data.split.groups import Groups

REFERENCE_SIDE = 640
"""Sizes are stated as if the image were this long, which is how a network usually sees it."""

_PERCENTILES = {"min": 0, "p5": 5, "median": 50, "p95": 95, "max": 100}
_ODD_FACTOR = 6
_ENOUGH_TO_COMPARE = 20


def check_dataset(path: Path, read: ReadOptions, split: SplitOptions) -> Dataset:
    """The data set as training would read it, with errors, leaks and oddities among its problems."""
    dataset = scan_dataset(path, read)
    if split.file:
        dataset = apply_split(dataset, Path(split.file))
    groups = Groups(dataset.records, split)
    return dataset.with_problems([*groups.findings(dataset.records), *_oddities(dataset)])


def _oddities(dataset: Dataset) -> Iterator[Problem]:
    sizes = class_sizes(dataset)
    usual = {name: float(np.median(values)) for name, values in sizes.items() if len(values) >= _ENOUGH_TO_COMPARE}
    remaining = {name: iter(values) for name, values in sizes.items()}
    any_outlined = {each.label for record in dataset.records for each in record.instances if each.outlined}
    for record in dataset.records:
        file = record.label_file or record.name
        if not record.instances:
            yield Problem("note", "empty", file, "is labelled as showing nothing, and is used", image=record.name)
        for each in record.instances:
            if each.label is None or each.crowd:
                continue
            size, median = next(remaining[each.label]), usual.get(each.label)
            if median and not median / _ODD_FACTOR < size < median * _ODD_FACTOR:
                message = f"{each.label!r} measures {size:.1f} px where the median is {median:.1f}: a slip, or real?"
                yield Problem("warning", "odd-size", file, message, each.where, record.name)
            if each.label in any_outlined and not each.outlined:
                message = f"{each.label!r} is a box, but others of its class are outlined; its mask is the whole box"
                yield Problem("warning", "box-among-outlines", file, message, each.where, record.name)
    for name, number in dataset.count().items():
        if not number and dataset.records:
            yield Problem("warning", "unused-class", ".", f"the class {name!r} has no instances")


def class_sizes(dataset: Dataset) -> dict[str, list[float]]:
    """For each class, in the records' order, the square root of each instance's area at `REFERENCE_SIDE`."""
    sizes = defaultdict(list)
    for record in dataset.records:
        scale = REFERENCE_SIDE / max(record.width, record.height)
        for each in record.instances:
            if each.label is not None and not each.crowd:
                sizes[each.label].append(sqrt(max(geometry.area(each.pieces), 0)) * scale)
    return {name: sizes[name] for name in dataset.classes if name in sizes}


def describe_dataset(dataset: Dataset) -> dict[str, Any]:
    """The document of `crayfish data check --json`."""
    return {
        "root": str(dataset.root),
        "format": dataset.format,
        "images": len(dataset.records),
        "instances": dataset.count(),
        "ignored_regions": sum(each.crowd for record in dataset.records for each in record.instances),
        "empty": sum(not record.instances for record in dataset.records),
        "unlabelled": sum(problem.kind == "unlabelled" for problem in dataset.problems),
        "splits": {
            split or "none": {"images": len(records), "instances": dataset.count(records)}
            for split, records in dataset.by_split().items()
        },
        "sizes": {
            name: dict(
                zip(_PERCENTILES, np.percentile(values, [*_PERCENTILES.values()]).round(1).tolist(), strict=True)
            )
            for name, values in class_sizes(dataset).items()
        },
        "problems": [asdict(problem) for problem in dataset.problems],
    }
