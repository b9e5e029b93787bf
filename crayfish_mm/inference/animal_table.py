"""A row per animal, and the batch's sex ratio."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from crayfish_mm.errors import CrayfishError
from crayfish_mm.runtime.files import replacing, write_csv, write_json
from crayfish_mm.runtime.sexing import Animal, SexRule, combine_views, sex_ratio

_COLUMNS = ("animal", "sex", "confidence", "reason", "female", "male", "views", "image", "x1", "y1", "x2", "y2")


class AnimalTable:
    """Collects animals image by image.

    Args:
        names: Each image's path within its source folder.
        views: A regular expression that finds the animal in such a path: its first group, or all of the match. Images
            of one animal then give one row. A view that shows several animals, or none, does not count for it.
    """

    def __init__(self, rule: SexRule, names: Iterable[Path], views: str | None) -> None:
        self.rule = rule
        if views:
            from crayfish_mm.data.split.groups import animal_in  # Slow to import.
        try:
            self._subjects = {name: animal_in(name.as_posix(), views) for name in names} if views else {}
        except re.error as error:
            raise CrayfishError(f"--views {views!r} is not a regular expression: {error}") from None
        self._seen: dict[str, list[tuple[Path, Animal]]] = defaultdict(list)

    def add(self, image: Path, name: Path, animals: Sequence[Animal]) -> None:
        if not self._subjects:
            for number, animal in enumerate(animals, 1):
                self._seen[f"{name.as_posix()}#{number}"].append((image, animal))
        elif len(animals) == 1:
            self._seen[self._subjects[name]].append((image, animals[0]))
        else:
            reason = "several animals in view" if animals else "no animal found"
            self._seen[self._subjects[name]].append((image, Animal((0, 0, 0, 0), 0.0, reason=reason)))

    def write(self, out: Path, formats: Collection[str]) -> dict[str, Any]:
        """Returns the sex ratio."""
        animals, rows = [], []
        for name, views in self._seen.items():
            animals.append(animal := combine_views([view for _, view in views], self.rule))
            image = next(image for image, view in views if view.box == animal.box)
            scores = [round(score, 4) for score in (animal.confidence, animal.female, animal.male)]
            box = (round(edge, 2) if animal.score else None for edge in animal.box)
            rows.append((name, animal.sex, scores[0], animal.reason, *scores[1:], len(views), str(image), *box))
        if "csv" in formats:
            write_csv(out / "animals.csv", _COLUMNS, rows)
        if "jsonl" in formats:
            with replacing(out / "animals.jsonl") as partial:
                partial.write_text("".join(json.dumps(dict(zip(_COLUMNS, row, strict=True))) + "\n" for row in rows))
        ratio = asdict(sex_ratio(animals))
        write_json(out / "sex_ratio.json", ratio)
        return ratio
