"""The table of animals, which comes with `--format csv` and `jsonl`; its workbook and page, and the sex ratio."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from crayfish_mm.animals.record import SEX_FIELDS, Animal, table_cells
from crayfish_mm.animals.sexing import ratio_of
from crayfish_mm.animals.views import join_views
from crayfish_mm.common.files import csv_rows, write_json
from crayfish_mm.common.names import animal_in
from crayfish_mm.common.workbook import workbook_rows
from crayfish_mm.inference.results import Result
from crayfish_mm.inference.writers.base import Job, Writer
from crayfish_mm.inference.writers.batch_page import BatchPage


class AnimalWriter(Writer):
    """Writes a row for each animal as its image comes.

    With `job.views`, the images of one animal give one row. A view that shows several animals, or none,
    does not count for it.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._rule, self._blank = job.sex_rule, job.measurer.blank
        self._tables = [kind for kind in ("csv", "jsonl") if kind in job.formats]
        self._page = BatchPage(self._blank) if "csv" in job.formats else None
        self._subjects = {name: animal_in(name.as_posix(), job.views) for name in job.images.values() if job.views}
        self._views: dict[str, list[tuple[Path, Animal, str | None]]] = defaultdict(list)
        self._views_left = Counter(self._subjects.values())
        self._counts = Counter(found=0, doubtful=0, **({"missing_claws": 0} if self._blank.from_parts else {}))
        self._sexes: Counter[str | None] = Counter()
        self._grades: Counter[str] = Counter()

    def planned(self) -> Iterable[str]:
        kinds = [*self._tables, *(["xlsx", "html"] if self._page else [])]
        return [*(f"animals.{kind}" for kind in kinds), *(["sex_ratio.json"] if self._rule else [])]

    def start(self, folder: Path, files: ExitStack) -> None:
        super().start(folder, files)
        if "jsonl" in self._tables:
            self._lines = files.enter_context((folder / "animals.jsonl").open("w", encoding="utf-8"))
        if self._page:
            columns = list(table_cells(_row("", Path(), self._blank, 1)))
            self._write_rows = files.enter_context(csv_rows(folder / "animals.csv", columns))
            self._write_cells = files.enter_context(workbook_rows(folder / "animals.xlsx", columns))

    def add(self, image: Path, name: Path, result: Result) -> None:
        if (subject := self._subjects.get(name)) is not None:
            reason = "several animals in view" if result.animals else "no animal found"
            blank = replace(self._blank, reason=reason, doubts=(reason,), unit="mm" if result.scale else "px")
            whole = [animal for animal in result.animals if animal.length] or result.animals  # A loose piece is none.
            view = whole[0] if len(whole) == 1 else blank
            self._views[subject].append((image, view, self._page.picture_of(view, result) if self._page else None))
            self._views_left[subject] -= 1
            if not self._views_left[subject]:
                self._write_views(subject)
        elif self._tables or self._rule:
            for number, animal in enumerate(result.animals, 1):
                picture = self._page.picture_of(animal, result) if self._page else None
                self._write(f"{name.as_posix()}#{number}", image, animal, 1, picture)

    def finish(self) -> dict[str, Any]:
        for subject in list(self._views):  # One of its images could not be read.
            self._write_views(subject)
        summary: dict[str, Any] = {"animals": dict(self._counts)} if self._tables else {}
        summary |= {"grades": dict(self._grades.most_common())} if self._grades else {}
        if self._rule:
            summary["sex_ratio"] = asdict(ratio_of(self._sexes))
            write_json(self.folder / "sex_ratio.json", summary["sex_ratio"])
        if self._page:
            self._page.write(self.folder / "animals.html", self.job.out.resolve().name, summary)
        return summary

    def _write_views(self, subject: str) -> None:
        views = self._views.pop(subject)
        best, animal = join_views([view for _, view, _ in views], self._rule)
        self._write(subject, views[best][0], self.job.measurer.graded(animal), len(views), views[best][2])

    def _write(self, name: str, image: Path, animal: Animal, views: int, picture: str | None) -> None:
        self._grades.update([animal.grade] if animal.grade else [])
        self._counts.update(found=1, doubtful=int(bool(animal.doubts)))
        if animal.missing_claws:
            self._counts["missing_claws"] += 1
        self._sexes[animal.sex] += 1
        row = _row(name, image, animal, views)
        if "jsonl" in self._tables:
            print(json.dumps(row | table_cells({"box": row["box"]})), file=self._lines)
        if self._page:
            self._write_rows([cells := list(table_cells(row).values())])
            self._write_cells(cells)
            self._page.add(name, animal, picture)


def _row(name: str, image: Path, animal: Animal, views: int) -> dict[str, Any]:
    """The answer about its sex comes first, and the gonad's box last."""
    record = animal.to_dict() | ({} if animal.score else {"box": None})
    sex = {key: record[key] for key in SEX_FIELDS if key != "gonad"} | {"views": views} if animal.sex else {}
    gonad = {"gonad": record.pop("gonad")} if animal.sex else {}
    return {"animal": name, **sex, "image": str(image), **record, **gonad}
