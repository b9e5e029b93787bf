"""animals.html: a batch's sizes, grades and sexes, and a picture of each animal in doubt."""

import base64
import io
from array import array
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from crayfish_mm.animals.grades import CHECK
from crayfish_mm.animals.record import Animal
from crayfish_mm.common.images import Pixels
from crayfish_mm.detection.pages import write_html
from crayfish_mm.inference.results import Result

_MOST_PICTURES = 300
_PICTURE_SIDE = 400


class BatchPage:
    """Keeps a few numbers of each animal until `write`."""

    def __init__(self, blank: Animal) -> None:
        self._unit = blank.unit
        self._sizes = {name: array("f") for name in ("length", *list(blank.estimates)[::3])}
        self._doubts: Counter[str] = Counter()
        self._doubtful: list[tuple[str, tuple[str, ...], str | None]] = []
        self._plotted: tuple[Result, Pixels] | None = None

    def picture_of(self, animal: Animal, result: Result) -> str | None:
        """A base64 JPEG of its part of the overlay, if it is in doubt and the page has room."""
        if not reasons_to_check(animal) or len(self._doubtful) >= _MOST_PICTURES:
            return None
        if not self._plotted or self._plotted[0] is not result:
            self._plotted = result, result.plot()
        image = Image.fromarray(self._plotted[1])
        if animal.score:
            x1, y1, x2, y2 = np.array(animal.box) * image.width / result.width
            margin = 0.4 * max(x2 - x1, y2 - y1, 40)
            low, high = (x1 - margin, y1 - margin), (x2 + margin, y2 + margin)
            image = image.crop((*np.maximum(low, 0), *np.minimum(high, image.size)))
        image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
        image.save(file := io.BytesIO(), "JPEG", quality=80)
        return base64.b64encode(file.getvalue()).decode()

    def add(self, name: str, animal: Animal, picture: str | None) -> None:
        self._doubts.update(reasons := reasons_to_check(animal))
        if reasons and len(self._doubtful) < _MOST_PICTURES:
            self._doubtful.append((name, reasons, picture))
        for key, values in self._sizes.items():
            if not animal.doubts and (value := {"length": animal.length, **animal.estimates}[key]) is not None:
                values.append(value)

    def write(self, path: Path, title: str, summary: Mapping[str, Any]) -> None:
        names = {key: f"Length ({self._unit})" if key == "length" else f"{key}, estimated" for key in self._sizes}
        grades = summary.get("grades", {})
        words = [title, *names.values(), *grades, *self._doubts, *(name for name, _, _ in self._doubtful)]
        write_html(
            path,
            "inference/writers/animals.html",
            "animals",
            words,
            [],
            title=title,
            counts=summary["animals"],
            sexes=summary.get("sex_ratio"),
            sizes={names[key]: _distribution(values) for key, values in self._sizes.items() if values},
            grades=list(grades.items()),
            doubts=self._doubts.most_common(),
            doubtful=self._doubtful,
            most=_MOST_PICTURES,
        )


def reasons_to_check(animal: Animal) -> tuple[str, ...]:
    return animal.doubts or (("grade depends on something unknown",) if animal.grade == CHECK else ())


def _distribution(values: "array[float]") -> dict[str, Any]:
    counts, edges = np.histogram(values, min(max(round(len(values) ** 0.5), 5), 30))
    low, median, high = np.percentile(values, [0, 50, 100]).tolist()
    return dict(n=len(values), low=low, median=median, high=high, counts=counts.tolist(), edges=edges.tolist())
