"""A lab's spreadsheet of which image shows which animal, and what is known about it."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.common.images import IMAGE_SUFFIXES
from crayfish_mm.data.formats import class_key
from crayfish_mm.data.formats.folder import as_posix
from crayfish_mm.data.formats.text import describe, read_text

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?")


class Table:
    """A CSV file whose header is the first row that has one of the `wanted` columns, so titles may come before it."""

    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        self.path = path
        try:
            text = read_text(path)
            readings = [list(csv.reader(io.StringIO(text, newline=""), delimiter=mark)) for mark in ",;\t|"]
        except (ValueError, OSError) as error:
            raise CrayfishError(f"{path}: {describe(error)}") from None
        except csv.Error as error:
            raise CrayfishError(f"{path}: not a CSV file: {error}") from None
        keys = set(map(class_key, wanted))
        headers = (
            (rows, number)
            for rows in readings
            for number, row in enumerate(rows[:100])
            if keys & set(map(class_key, row)) and sum(map(bool, row)) > 1
        )
        if (found := next(headers, None)) is None:
            widest = max((row for rows in readings for row in rows[:10]), key=len, default=[])
            raise CrayfishError(f"{path}: no column is named {wanted[0]!r}. {suggest(wanted[0], widest)}")
        rows, start = found
        self._header = [class_key(cell) for cell in rows[start]]
        self._rows = {number: row for number, row in enumerate(rows, 1) if number > start + 1 and any(row)}

    def has(self, column: str) -> bool:
        return class_key(column) in self._header

    def column(self, column: str, names: Sequence[str], animals: Sequence[str] | None) -> list[str | None]:
        """The column's value for each image, or None where it is blank. Rows name images, or else `animals`."""
        if self._header.count(class_key(column)) != 1:
            many = f"two columns are named {column!r}"
            none = f"no column is named {column!r}. {suggest(column, filter(None, self._header))}"
            raise CrayfishError(f"{self.path}: {many if self.has(column) else none}")
        index = self._header.index(class_key(column))
        values = []
        for name, rows in zip(names, self._rows_of(names, animals), strict=True):
            found = {value_key(self._cell(number, index)): number for number in rows}
            if not found:
                raise CrayfishError(f"{self.path}: no row names the image {name}")
            if len(found) > 1:
                lines = " and ".join(map(str, list(found.values())[:2]))
                raise CrayfishError(f"{self.path}: rows {lines} both match {name}, and differ in {column!r}")
            values.append(next((value for value in found if value not in _MISSING), None))
        if names and not any(values):
            raise CrayfishError(f"{self.path}: the column {column!r} is empty")
        return values

    def _cell(self, number: int, index: int) -> str:
        return "".join(self._rows[number][index : index + 1])

    def _rows_of(self, names: Sequence[str], animals: Sequence[str] | None) -> list[list[int]]:
        """Use whichever column names the most images, each by the longest end of its path that is there."""
        wanted = [[*_path_ends(name), *(animals[i : i + 1] if animals else ())] for i, name in enumerate(names)]
        matches = []
        for index in range(len(self._header)):
            whole: dict[str, list[int]] = {}
            ends: dict[str, list[int]] = {}
            for number in self._rows:
                first, *shorter = _path_ends(self._cell(number, index))
                whole.setdefault(first, []).append(number)
                for key in shorter:
                    ends.setdefault(key, []).append(number)
            known = ends | whole
            matches.append([next((known[key] for key in keys if key in known), []) for keys in wanted])
        return max(matches, key=lambda rows: sum(map(bool, rows)))


def value_key(text: str) -> str:
    """A key for comparing cells. It ignores letter case, and 007, 7 and 7.0 are equal, as in a spreadsheet."""
    return re.sub(r"^0*(\d+?)([.,]0{1,2})?$", r"\1", class_key(text.strip().removeprefix("'")))


def _path_ends(name: str) -> list[str]:
    """`a/b/c.jpg` as `a/b/c`, `b/c` and `c`."""
    path = as_posix(name)
    parts = (path.with_suffix("") if path.suffix.lower() in {*IMAGE_SUFFIXES, ".json"} else path).parts or ("",)
    return [value_key("/".join(parts[start:])) for start in range(len(parts))]
