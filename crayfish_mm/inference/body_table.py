"""A row per animal, from a model that outlines parts."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from crayfish_mm.runtime.bodies import Body
from crayfish_mm.runtime.files import csv_rows, replacing

_POINTS = {
    "left_claw_joint": ("left_claw_x", "left_claw_y"),
    "right_claw_joint": ("right_claw_x", "right_claw_y"),
    "cut": ("cut_x1", "cut_y1", "cut_x2", "cut_y2"),
    "axis": ("head_x", "head_y", "cut_x", "cut_y", "middle_x", "middle_y", "tail_x", "tail_y"),
    "box": ("x1", "y1", "x2", "y2"),
}


class BodyTable:
    """Writes `animals.csv` and `animals.jsonl` as the images come. They take their names when `files` closes."""

    def __init__(self, files: ExitStack, out: Path, formats: Collection[str], mm_per_pixel: float | None) -> None:
        self._scale = mm_per_pixel
        self.counts = Counter(found=0, doubtful=0, missing_claws=0)
        self._lines = self._write_rows = None
        if "jsonl" in formats:
            partial = files.enter_context(replacing(out / "animals.jsonl"))
            self._lines = files.enter_context(partial.open("w", encoding="utf-8"))
        if "csv" in formats:
            columns = ["animal", "image", *_cells(Body((0, 0, 0, 0), 0, ()).to_dict())]
            self._write_rows = files.enter_context(csv_rows(out / "animals.csv", columns))

    def add(self, image: Path, name: Path, bodies: Sequence[Body]) -> None:
        for number, body in enumerate(bodies, 1):
            self.counts.update(found=1, doubtful=int(bool(body.doubts)), missing_claws=int(body.missing_claws > 0))
            record = {"animal": f"{name.as_posix()}#{number}", "image": str(image), **body.to_dict(self._scale)}
            if self._lines:
                print(json.dumps(record), file=self._lines)
            if self._write_rows:
                self._write_rows([list(_cells(record).values())])


def _cells(record: dict[str, Any]) -> dict[str, Any]:
    """A column for each coordinate, and other lists as text."""
    cells: dict[str, Any] = {}
    for key, value in record.items():
        if names := _POINTS.get(key):
            flat = np.ravel(value).tolist() if value else [None] * len(names)
            cells |= dict(zip(names, flat, strict=True))
        else:
            cells[key] = "; ".join(map(str, value)) if isinstance(value, list) else value
    return cells
