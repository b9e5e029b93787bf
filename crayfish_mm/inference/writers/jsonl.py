"""`--format jsonl`: a line for each image, with its instances."""

import json
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from crayfish_mm.inference.results import Result
from crayfish_mm.inference.writers.base import Writer

_FILE = "predictions.jsonl"


class JsonLinesWriter(Writer):
    def planned(self) -> Iterable[str]:
        return [_FILE]

    def start(self, folder: Path, files: ExitStack) -> None:
        self._lines = files.enter_context((folder / _FILE).open("w", encoding="utf-8"))

    def add(self, image: Path, name: Path, result: Result) -> None:
        print(json.dumps({"image": str(image), **result.to_dict()}), file=self._lines)
