"""Tables as Markdown, as CSV and for the terminal."""

import re
from pathlib import Path

from rich.cells import cell_len

from crayfish_mm.common.files import write_csv
from crayfish_mm.experiments.report.tables import Table

# An underscore inside a word, as in dhbc_n, means nothing to Markdown.
_MEANINGFUL = re.compile(r"[\\`*<>|&~$#]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])")


def markdown_text(text: str) -> str:
    return _MEANINGFUL.sub(r"\\\g<0>", " ".join(text.split()))


def markdown_table(table: Table) -> str:
    lines = [["Model", *map(markdown_text, table.headings)], ["---", *["---:"] * len(table.headings)]]
    for row in table.rows:
        name = markdown_text(row.name) + (f"<sup>{row.mark}</sup>" if row.mark else "")
        lines.append([name, *(markdown_text(cell.text) for cell in row.cells)])
    grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    footnotes = [f"<sup>{mark}</sup> {markdown_text(note)}" for mark, note in table.footnotes.items()]
    remarks = markdown_text(" ".join(table.remarks))
    return "\n\n".join(filter(None, [markdown_text(table.caption), grid, remarks, *footnotes])) + "\n"


def terminal_table(table: Table) -> str:
    lines = [["Model", *table.headings]]
    lines += [[row.name + (f" ({row.mark})" if row.mark else ""), *(c.text for c in row.cells)] for row in table.rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    grid = []
    for name, *cells in lines:
        padded = [" " * (width - cell_len(cell)) + cell for cell, width in zip(cells, widths[1:], strict=True)]
        grid.append("  ".join([name + " " * (widths[0] - cell_len(name)), *padded]))
    footnotes = [f"({mark}) {note}" for mark, note in table.footnotes.items()]
    return "\n".join([table.caption, *grid, *table.remarks, *footnotes])


def write_csv_table(path: Path, table: Table) -> None:
    """Write a table as CSV. Every number has a column of its own, in the table's units."""
    places = dict.fromkeys(
        (index, part) for index in range(len(table.headings)) for row in table.rows for part in row.cells[index].values
    )
    rows = []
    for row in table.rows:
        values = (row.cells[index].values.get(part) for index, part in places)
        rows.append([row.name, *(round(value, 6) if isinstance(value, float) else value for value in values), row.note])
    write_csv(path, ["Model", *(table.headings[index] + part for index, part in places), "Note"], rows)
