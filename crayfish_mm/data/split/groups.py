"""Which images must stay on one side: copies of one photograph, and views of one animal."""

import re
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.names import animal_in, value_key
from crayfish_mm.common.sheets import Sheet
from crayfish_mm.data.records import SPLITS, Problem, Record
from crayfish_mm.data.split.copies import find_copies
from crayfish_mm.data.split.options import SplitOptions

_ROBOFLOW_COPY = re.compile(r"([^/]+)\.rf\.\w+\.\w+$")


class Groups:
    """Which images must stay in one split, and the value by which each is balanced.

    Attributes:
        index: (n,) for each record, the number of its group, in order of first appearance.
        strata: For each record, its value in the column to stratify by, if there is one.
    """

    def __init__(self, records: Sequence[Record], options: SplitOptions) -> None:
        names = [record.name for record in records]
        animals = [value_key(animal_in(name, options.pattern)) for name in names] if options.pattern else None
        links = list(_sharing([match and match[1] for match in map(_ROBOFLOW_COPY.search, names)]))
        links += _sharing(animals or [])
        self.strata: list[str | None] = [None] * len(names)
        if options.table:
            column = options.group_by or "animal"
            table = Sheet(Path(options.table), [column, *filter(None, [options.stratify_column])])
            if options.group_by or table.has(column):
                listed = table.categories(column, names, animals)
                if None in listed:
                    raise CrayfishError(f"{table.path}: {column!r} is blank for {names[listed.index(None)]}")
                links += _sharing(listed)
            if options.stratify_column:
                self.strata = table.categories(options.stratify_column, names, animals)
        if options.find_copies:
            links += find_copies(records)
        first, second = np.array(links, dtype=int).reshape(-1, 2).T
        graph = coo_array((np.ones(len(first)), (first, second)), shape=(len(names), len(names)))
        self.index: NDArray[np.integer] = connected_components(graph, directed=False)[1]

    def members(self) -> list[list[int]]:
        groups: dict[int, list[int]] = {}
        for record, group in enumerate(self.index.tolist()):
            groups.setdefault(group, []).append(record)
        return list(groups.values())

    def findings(self, records: Sequence[Record]) -> Iterator[Problem]:
        """A note for each group, and a warning for each image that has a sibling in an earlier split."""
        for members in self.members():
            if members[1:]:
                first, *others = (records[index].name for index in members)
                listed = ", ".join(others[:3]) + (f" and {len(others) - 3} more" if others[3:] else "")
                yield Problem("note", "siblings", first, f"is the same photograph or animal as {listed}", image=first)
            placed = [records[i] for i in members if records[i].split]
            placed.sort(key=lambda record: SPLITS.index(record.split))
            for record in placed[1:]:
                if record.split != placed[0].split:
                    message = (
                        f"is in {record.split}, but is the same photograph or animal as {placed[0].name} in "
                        f"{placed[0].split}, which flatters the score. data.split.resplit=True keeps them together"
                    )
                    yield Problem("warning", "leak", record.name, message, image=record.name)


def _sharing(keys: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    first: dict[Hashable, int] = {}
    return ((first.setdefault(key, index), index) for index, key in enumerate(keys) if key is not None)
