"""The table of animals, which comes with `--format csv` and `jsonl`, and the batch's sex ratio."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from crayfish_mm.animals.finding import blank_animal
from crayfish_mm.animals.record import SEX_FIELDS, Animal, table_cells
from crayfish_mm.animals.sexing import SexRule, combine_views, ratio_of
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import csv_rows, write_json
from crayfish_mm.inference.results import Result
from crayfish_mm.inference.writers.base import Job, Writer


class AnimalWriter(Writer):
    """Writes a row for each animal as its image comes.

    With `job.views`, the images of one animal give one row, at the end. A view that shows several animals, or none,
    does not count for it.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._rule = SexRule.for_card(job.card)
        self._blank = blank_animal(job.card.classes, job.card.has_masks, bool(self._rule))
        self._tables = [kind for kind in ("csv", "jsonl") if kind in job.formats]
        self._subjects = self._subjects_of(job.views) if job.views else {}
        self._views: dict[str, list[tuple[Path, Animal]]] = defaultdict(list)
        self._counts = Counter(found=0, doubtful=0, **({"missing_claws": 0} if self._blank.from_parts else {}))
        self._sexes: Counter[str | None] = Counter()

    def _subjects_of(self, pattern: str) -> dict[Path, str]:
        """The animal that each image is a view of."""
        from crayfish_mm.data.split.groups import animal_in  # Slow to import.

        if not self._rule:
            raise CrayfishError(f"--views needs a model that sexes animals, but this one finds {self.job.card.classes}")
        try:
            return {name: animal_in(name.as_posix(), pattern) for name in self.job.images.values()}
        except re.error as error:
            raise CrayfishError(f"--views {pattern!r} is not a regular expression: {error}") from None

    def planned(self) -> Iterable[str]:
        return [*(f"animals.{kind}" for kind in self._tables), *(["sex_ratio.json"] if self._rule else [])]

    def start(self, folder: Path, files: ExitStack) -> None:
        super().start(folder, files)
        if "jsonl" in self._tables:
            self._lines = files.enter_context((folder / "animals.jsonl").open("w", encoding="utf-8"))
        if "csv" in self._tables:
            columns = list(table_cells(_row("", Path(), self._blank, 1)))
            self._write_rows = files.enter_context(csv_rows(folder / "animals.csv", columns))

    def add(self, image: Path, name: Path, result: Result) -> None:
        if self._subjects:
            reason = "several animals in view" if result.animals else "no animal found"
            unit = "mm" if result.mm_per_pixel else "px"
            view = result.animals[0] if len(result.animals) == 1 else replace(self._blank, reason=reason, unit=unit)
            self._views[self._subjects[name]].append((image, view))
        elif self._tables or self._rule:
            for number, animal in enumerate(result.animals, 1):
                self._write(f"{name.as_posix()}#{number}", image, animal, 1)

    def finish(self) -> dict[str, Any]:
        summary: dict[str, Any] = {}
        if self._rule:
            for name, views in self._views.items():
                animal = combine_views([view for _, view in views], self._rule)
                self._write(name, next(image for image, view in views if view.box == animal.box), animal, len(views))
            summary["sex_ratio"] = asdict(ratio_of(self._sexes))
            write_json(self.folder / "sex_ratio.json", summary["sex_ratio"])
        return summary | ({"animals": dict(self._counts)} if self._tables else {})

    def _write(self, name: str, image: Path, animal: Animal, views: int) -> None:
        self._counts.update(found=1, doubtful=int(bool(animal.doubts)))
        if animal.missing_claws:
            self._counts["missing_claws"] += 1
        self._sexes[animal.sex] += 1
        row = _row(name, image, animal, views)
        if "jsonl" in self._tables:
            print(json.dumps(row | table_cells({"box": row["box"]})), file=self._lines)
        if "csv" in self._tables:
            self._write_rows([list(table_cells(row).values())])


def _row(name: str, image: Path, animal: Animal, views: int) -> dict[str, Any]:
    """The answer about its sex comes first, and the gonad's box last."""
    record = animal.to_dict() | ({} if animal.score else {"box": None})
    sex = {key: record[key] for key in SEX_FIELDS if key != "gonad"} | {"views": views} if animal.sex else {}
    gonad = {"gonad": record.pop("gonad")} if animal.sex else {}
    return {"animal": name, **sex, "image": str(image), **record, **gonad}
