"""A lab's spreadsheet, in CSV or Excel: its columns, their units and numbers, and the rows that name each image."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.common.images import IMAGE_SUFFIXES
from crayfish_mm.common.names import as_posix, name_key, value_key
from crayfish_mm.common.text import MAX_TEXT_BYTES, describe, read_text

type Cells = list[list[str]]

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "—", "/", "?", "无")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_MOST_UNPACKED = 256 * 2**20
_MOST_CELLS = 20_000_000
_UNITS = {unit: unit for unit in ("g", "kg", "mg", "mm", "cm", "m", "px", "mm2", "cm2", "px2", "%", "mm/px", "px/mm")}
_UNITS |= {"克": "g", "千克": "kg", "毫米": "mm", "厘米": "cm", "gram": "g", "grams": "g"}
_BRACKETED = re.compile(r"(.+?) ?[(\[【]([^()\[\]]{1,20})[)\]】]")
_SUFFIXED = re.compile(rf"(.+?)[ /,]+(?:in )?({'|'.join(map(re.escape, _UNITS))})")
_NUMBER = re.compile(r"([+-]?[\d.,]*\d(?:e[+-]?\d{1,2})?) ?(\D*2?)")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
IMAGE_HEADERS = {"image", "photo", "picture", "file", "filename", "file name", "图片", "照片", "文件名"}


class Sheet:
    """A table whose header is the first row that has one of the `wanted` columns, so titles may come before it.

    A column answers to its header with or without the unit: `weight` finds `Weight (g)`. Rows are numbered as a
    spreadsheet program shows them.
    """

    def __init__(self, path: Path, wanted: Sequence[str], limit: int = MAX_TEXT_BYTES) -> None:
        self.path = path
        readings = _readings(path, limit)
        keys = set(map(name_key, wanted))
        headers = [
            (label, rows, number) for label, rows in readings.items() if (number := _header_row(rows, keys)) is not None
        ]
        if not headers:
            widest = max((row for rows in readings.values() for row in rows[:10]), key=len, default=[])
            raise CrayfishError(f"{path}: no column is named {wanted[0]!r}. {suggest(wanted[0], widest)}")
        if headers[1:] and path.suffix.lower() in _WORKBOOKS:
            tabs = " and ".join(repr(label) for label, _, _ in headers[:2])
            raise CrayfishError(f"{path}: the tabs {tabs} both have {wanted[0]!r}; save the right one as its own file")
        # With `weight, g` as a header, commas also split a file whose separator is another.
        self._separator, rows, start = max(headers, key=lambda each: (_evenness(*each[1:]), len(each[1][each[2]])))
        self.header = [cell.strip() for cell in rows[start]]
        filled = {number: row for number, row in enumerate(rows, 1) if number > start + 1 and "".join(row).strip()}
        self._units: list[str] = []
        if (below := filled.get(start + 2)) and all(_bare_unit(cell) for cell in below if cell.strip()):
            self._units = filled.pop(start + 2)
        self.rows = filled

    def has(self, column: str) -> bool:
        return bool(self._indices(column))

    def index(self, column: str) -> int:
        if len(found := self._indices(column)) != 1:
            many = f"two columns are named {column!r}"
            none = f"no column is named {column!r}. {suggest(column, filter(None, self.header))}"
            raise CrayfishError(f"{self.path}: {many if found else none}")
        return found[0]

    def _indices(self, column: str) -> list[int]:
        key = name_key(column)
        exact = [index for index, cell in enumerate(self.header) if name_key(cell) == key]
        return exact or [index for index, cell in enumerate(self.header) if _name_and_unit(cell)[0] == key]

    def unit(self, column: str) -> str | None:
        """From the header, a row of units under it, or else the cells."""
        index = self.index(column)
        written = (_NUMBER.fullmatch(_plain(self._cell(row, index))) for row in self.rows)
        in_cells = (_UNITS[match[2]] for match in written if match and match[2] in _UNITS)
        below = _bare_unit("".join(self._units[index : index + 1]))
        return _name_and_unit(self.header[index])[1] or below or next(in_cells, None)

    def texts(self, column: str, rows: Iterable[int]) -> list[str | None]:
        """The cells in those rows, or None where they are blank or say so."""
        index = self.index(column)
        cells = (self._cell(row, index).strip() for row in rows)
        return [None if cell.casefold() in _MISSING else cell for cell in cells]

    def numbers(self, column: str, rows: Sequence[int]) -> list[float | None]:
        """As `texts`. The cells together decide whether a comma is the decimal mark."""
        unit, digits = self.unit(column), {}
        for row, text in zip(rows, self.texts(column, rows), strict=True):
            if any(cell.strip() for cell in self.rows[row][len(self.header) :]) and self._separator == ",":
                raise CrayfishError(
                    f"{self.path}: row {row} has more cells than the header; are decimal commas unquoted?"
                )
            if text is not None:
                match = _NUMBER.fullmatch(_plain(text))
                if not match or (match[2] and _UNITS.get(match[2]) != (unit or "")):
                    kind = f"a number of {unit}" if unit else "a number"
                    raise CrayfishError(f"{self.path}: row {row}: {text!r:.40} in {column!r} is not {kind}")
                digits[row] = match[1]
        commas = [text for text in digits.values() if "," in text]
        grouping = bool(commas) and all(map(_THOUSANDS.fullmatch, commas))
        if grouping and not any("." in text for text in digits.values()):
            if self._separator != ";":
                raise CrayfishError(
                    f"{self.path}: is the comma in {commas[0]!r} ({column!r}) a decimal mark? Use a point"
                )
            grouping = False
        values = {}
        for row, text in digits.items():
            try:
                decimal_comma = "," in text and not grouping and not (_THOUSANDS.fullmatch(text) and "." in text)
                values[row] = float(text.replace(".", "").replace(",", ".") if decimal_comma else text.replace(",", ""))
            except ValueError:
                raise CrayfishError(f"{self.path}: row {row}: {text!r:.40} in {column!r} is not a number") from None
        return [values.get(row) for row in rows]

    def categories(self, column: str, names: Sequence[str], animals: Sequence[str] | None) -> list[str | None]:
        """The column's value for each image, or None where it is blank. Rows name images, or else `animals`."""
        self.index(column)
        wanted = [[*path_ends(name), *(animals[i : i + 1] if animals else ())] for i, name in enumerate(names)]
        values = []
        for name, rows in zip(names, self.rows_naming(wanted), strict=True):
            found = {text and value_key(text): row for row, text in zip(rows, self.texts(column, rows), strict=True)}
            if not found:
                raise CrayfishError(f"{self.path}: no row names the image {name}")
            if len(found) > 1:
                lines = " and ".join(map(str, list(found.values())[:2]))
                raise CrayfishError(f"{self.path}: rows {lines} both match {name}, and differ in {column!r}")
            values.append(next(iter(found)))
        if names and not any(values):
            raise CrayfishError(f"{self.path}: the column {column!r} is empty")
        return values

    def rows_naming(
        self, wanted: Sequence[Sequence[str]], key: str | None = None, values: Collection[str] = ()
    ) -> list[list[int]]:
        """For each list of keys, the rows that have the first of them which is there at all.

        The column is `key`, or else whichever names the most, leaving out the columns of `values`.
        """
        others = set(map(self.index, values))
        matches = {}
        for index in [self.index(key)] if key else sorted(set(range(len(self.header))) - others):
            known = self._lookup(index)
            matches[index] = [next((known[each] for each in keys if each in known), []) for keys in wanted]
        most = max((sum(map(bool, rows)) for rows in matches.values()), default=0)
        best = [index for index, rows in matches.items() if sum(map(bool, rows)) == most]
        first, *rivals = [index for index in best if name_key(self.header[index]) in IMAGE_HEADERS] or best
        for rival in rivals:
            if any(a and b and {*a}.isdisjoint(b) for a, b in zip(matches[first], matches[rival], strict=True)):
                both = f"{self.header[first]!r} and {self.header[rival]!r}"
                raise CrayfishError(f"{self.path}: the columns {both} could both name the images; head one `image`")
        return matches[first]

    def _lookup(self, index: int) -> dict[str, list[int]]:
        """The rows for each of the `path_ends` in a column. A whole cell outranks the end of a longer one."""
        whole: dict[str, list[int]] = {}
        ends: dict[str, list[int]] = {}
        for number in self.rows:
            first, *shorter = path_ends(self._cell(number, index))
            whole.setdefault(first, []).append(number)
            for key in shorter:
                ends.setdefault(key, []).append(number)
        return ends | whole

    def _cell(self, number: int, index: int) -> str:
        return "".join(self.rows[number][index : index + 1])


def path_ends(name: str) -> list[str]:
    """`a/b/c.jpg` as `a/b/c`, `b/c` and `c`."""
    path = as_posix(name)
    parts = (path.with_suffix("") if path.suffix.lower() in {*IMAGE_SUFFIXES, ".json"} else path).parts or ("",)
    return [value_key("/".join(parts[start:])) for start in range(len(parts))]


def _readings(path: Path, limit: int) -> dict[str, Cells]:
    """A workbook's tabs by name, or a text file as each separator would split it."""
    try:
        if path.suffix.lower() in _WORKBOOKS:
            return _tabs(path)
        text = read_text(path, limit)
        marks = [mark for mark in ",;\t|" if mark in text]
        return {mark: list(csv.reader(io.StringIO(text, newline=""), delimiter=mark)) for mark in marks}
    except (ValueError, OSError) as error:
        raise CrayfishError(f"{path}: {describe(error)}") from None
    except csv.Error as error:
        raise CrayfishError(f"{path}: not a CSV file: {error}") from None


def _tabs(path: Path) -> dict[str, Cells]:
    from python_calamine import CalamineError, CalamineWorkbook

    size = path.stat().st_size
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(each.file_size for each in archive.infolist())
        if size > _MOST_UNPACKED:
            raise ValueError(f"holds more than the limit of {_MOST_UNPACKED >> 20} MiB")
        with CalamineWorkbook.from_path(path) as book:
            tabs = {name: book.get_sheet_by_name(name) for name in book.sheet_names}
            if sum(tab.total_height * tab.total_width for tab in tabs.values()) > _MOST_CELLS:
                raise ValueError(f"has more than the limit of {_MOST_CELLS:,} cells")
            return {
                name: [[f"{cell:.15g}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
                for name, tab in tabs.items()
                if (rows := tab.to_python(skip_empty_area=False))
            }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"not a readable workbook: {error}") from None


def _header_row(rows: Cells, keys: set[str]) -> int | None:
    """A title may hold the same words, so the fullest such row counts."""
    found = [
        number
        for number, row in enumerate(rows[:100])
        if sum(map(bool, row)) > 1 and any({name_key(cell), _name_and_unit(cell)[0]} & keys for cell in row)
    ]
    return max(found, key=lambda number: (sum(map(bool, rows[number])), -number), default=None)


def _evenness(rows: Cells, start: int) -> int:
    return sum(len(row) == len(rows[start]) for row in rows[start:])


def _name_and_unit(header: str) -> tuple[str, str | None]:
    key = name_key(header[:200])
    if match := _BRACKETED.fullmatch(key) or _SUFFIXED.fullmatch(key):
        return match[1].strip(), _UNITS.get(match[2].strip(), match[2].strip())
    return key, None


def _bare_unit(cell: str) -> str | None:
    return _UNITS.get(name_key(cell).strip("()[]"))


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text[:100]).casefold().strip().removeprefix("'").replace("−", "-")
