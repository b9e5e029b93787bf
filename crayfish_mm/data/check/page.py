"""The check as one HTML file that needs nothing else, with overlays of the records that training would get."""

import base64
import io
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import cache_folder
from crayfish_mm.common.images import Photo, read_image
from crayfish_mm.data.check import REFERENCE_SIDE, class_sizes
from crayfish_mm.data.records import LEVELS, Dataset, Problem, Record
from crayfish_mm.data.thumbnails import cache_key, in_threads
from crayfish_mm.detection.draw import draw_instances
from crayfish_mm.detection.pages import write_html

_PICTURE_SIDE = 720
_TITLE = "data check"
_MOST_ROWS = 500
_BIN_EDGES = np.geomspace(2, 512, 33)


def default_page(data: Path, kind: str = "checks") -> Path:
    """One page in the cache folder for each data set."""
    data = data.resolve()
    return cache_folder(kind) / f"{data.stem[:40]}-{cache_key(bytes(data))[:8]}.html"


def write_page(dataset: Dataset, document: Mapping[str, Any], path: Path, pictures: int) -> None:
    """Write the HTML page of findings and overlays.

    `document` is `describe_dataset`'s. At most `pictures` images are drawn. Only such a page is replaced.
    """
    spare_other_file(path, _TITLE, "--out")
    findings: dict[str | None, list[Problem]] = defaultdict(list)
    for problem in dataset.problems:
        findings[problem.image].append(problem)
    shown = _chosen(dataset, pictures)
    overlays = in_threads(lambda record: overlay(record, dataset.classes, findings.get(record.name, ())), shown)
    write_html(
        path,
        "data/check/page.html",
        _TITLE,
        [json.dumps(document, ensure_ascii=False), *(each.name for each in shown)],
        dataset.classes,
        **document,
        title=dataset.root.name,
        levels={level: sum(problem.level == level for problem in dataset.problems) for level in LEVELS},
        kinds=dataset.problems_by_kind(),
        most_rows=_MOST_ROWS,
        histograms={name: _histogram(values) for name, values in class_sizes(dataset).items()},
        reference_side=REFERENCE_SIDE,
        pictures=[(each, picture, findings[each.name]) for each, picture in zip(shown, overlays, strict=True)],
        anchors={record.name: number for number, record in enumerate(shown)},
    )


def spare_other_file(path: Path, kind: str, option: str) -> None:
    """Only a page of that kind may be replaced."""
    if path.exists():
        with path.open("rb") as file:
            if f": {kind}</title>".encode() not in file.read(2048):
                raise CrayfishError(
                    f"{path}: was not written by this command, and would be lost; give another {option}"
                )


def _chosen(dataset: Dataset, most: int) -> list[Record]:
    """The images to draw on the page.

    Images with findings, taking each kind in turn, and then an even spread. A quarter are kept for the spread.
    """
    records = {record.name: record for record in dataset.records}
    by_kind = [[each.image for each in found if each.image in records] for found in dataset.problems_by_kind().values()]
    flagged = list(dict.fromkeys(name for turn in zip_longest(*by_kind) for name in turn if name))[: most - most // 4]
    others = sorted(records.keys() - set(flagged))
    spread = np.linspace(0, len(others) - 1, min(most - len(flagged), len(others))).round().astype(int)
    return [records[name] for name in [*flagged, *(others[index] for index in spread)]]


def overlay(record: Record, classes: Sequence[str], findings: Sequence[Problem] = ()) -> str:
    """A base64 JPEG of the labelled image. Instances that have findings are tagged with their place in the file."""
    image = Image.fromarray(read_image(record.source, _PICTURE_SIDE).pixels)
    scale = _PICTURE_SIDE / max(image.size)
    image = image.resize([max(round(side * scale), 1) for side in image.size], Image.Resampling.BILINEAR)
    spoken_of = {problem.shape for problem in findings if problem.level != "note"}
    labels = [f"{each.label or 'region'} (ignored)" if each.crowd else str(each.label) for each in record.instances]
    pixels = draw_instances(
        Photo(np.asarray(image), record.width, record.height),
        labels,
        [each.box for each in record.instances],
        [each.pieces if each.outlined else [] for each in record.instances],
        classes=classes,
        captions=[f"{each.label}: {each.where}" if each.where in spoken_of else "" for each in record.instances],
    )
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=82)
    return base64.b64encode(buffer.getvalue()).decode()


def _histogram(sizes: Sequence[float]) -> list[float]:
    """Bar heights from 0 to 1."""
    counts, _ = np.histogram(np.clip(sizes, _BIN_EDGES[0], _BIN_EDGES[-1]), _BIN_EDGES)
    return (counts / counts.max()).round(3).tolist()
