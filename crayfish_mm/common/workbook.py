"""Writing an Excel workbook a row at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError

_MOST_ROWS = 1_048_575  # Excel's limit for a tab, less the header.


@contextmanager
def workbook_rows(path: Path, header: Sequence[str]) -> Iterator[Callable[[Sequence[object]], None]]:
    """Yield a function that appends a row. Text is stored as text, so it never becomes a formula, link or number."""
    book = Workbook(path, {"constant_memory": True, "tmpdir": path.parent.parent})
    bold, count = book.add_format({"bold": True}), 0

    def add_tab() -> None:
        number = len(book.worksheets())
        tab = book.add_worksheet(f"{path.stem} {number + 1}" if number else path.stem)
        tab.freeze_panes(1, 1)
        for column, name in enumerate(header):
            tab.set_column(column, column, 24 if name in ("animal", "image", "doubts") else max(len(name) + 3, 9))
            tab.write_string(0, column, name, bold)

    def append(cells: Sequence[object]) -> None:
        nonlocal count
        if count and not count % _MOST_ROWS:
            add_tab()
        tab, row = book.worksheets()[-1], count % _MOST_ROWS + 1
        count += 1
        for column, cell in enumerate(cells):
            if isinstance(cell, int | float):
                tab.write_number(row, column, cell)
            elif cell:
                tab.write_string(row, column, str(cell).encode(errors="replace").decode())

    add_tab()
    try:
        yield append
    finally:
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None
