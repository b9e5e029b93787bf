"""`--format csv`: a row for each instance."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from crayfish_mm.common.files import csv_rows
from crayfish_mm.detection.instances import ROW_COLUMNS
from crayfish_mm.inference.results import Result
from crayfish_mm.inference.writers.base import Writer

_FILE = "predictions.csv"


class CsvWriter(Writer):
    def planned(self) -> Iterable[str]:
        return [_FILE]

    def start(self, folder: Path, files: ExitStack) -> None:
        self._write_rows = files.enter_context(csv_rows(folder / _FILE, ("image", *ROW_COLUMNS)))

    def add(self, image: Path, name: Path, result: Result) -> None:
        self._write_rows([str(image), *row] for row in result.rows())
