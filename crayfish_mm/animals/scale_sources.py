"""Where each photograph's scale comes from: one number, a marker, a ruler that someone labelled, or a sheet."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from crayfish_mm.animals.markers import marker_scale
from crayfish_mm.animals.scale import Scale
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import Photo, read_image
from crayfish_mm.common.names import name_key
from crayfish_mm.common.sheets import IMAGE_HEADERS, Sheet, path_ends
from crayfish_mm.common.text import read_json

type ScaleSource = Callable[[Photo], Scale]

_RULER = re.compile(r"(?:ruler|scale|scale bar|尺|尺子|标尺|比例尺) ?(?:(\d+(?:[.,]\d+)?) ?(mm|cm))?")
_PIXELS_PER_MM = ("px/mm", "px per mm", "pixels per mm", "pixels/mm", "pixel/mm", "px mm")


def is_ruler(label: str) -> bool:
    return bool(_RULER.fullmatch(name_key(label)))


def fixed_camera(path: Path, marker_mm: float) -> ScaleSource:
    """One photograph of the markers serves every picture from that camera, also at another resolution."""
    first = read_image(path)
    scale = marker_scale(first, marker_mm)
    if (homography := scale.homography) is None:
        raise CrayfishError(f"{path}: {scale.doubt}. Lay the printed sheet flat, sharp and wholly in view")

    def scale_of(photo: Photo) -> Scale:
        across, down = first.width / photo.width, first.height / photo.height
        if not math.isclose(across, down, rel_tol=0.005):
            return Scale(None, "not the marker's camera")
        markers = [marker / across for marker in scale.markers]
        return Scale(homography @ np.diag([across, down, 1]), markers=markers, drift=scale.drift * across)

    return scale_of


def ruler_scale(photo: Photo, usual_mm: float | None) -> Scale:
    """From the lines labelled `ruler` in the LabelMe file beside the photograph. `ruler 50 mm` gives its own length."""
    if not isinstance(photo.source, Path):
        return Scale(None, "no ruler")
    beside = (photo.source.with_name(f"{photo.source.name}.json"), photo.source.with_suffix(".json"))
    if not (path := next((each for each in beside if each.is_file()), None)):
        return Scale(None, "no ruler")
    scales = []
    try:
        document = read_json(path)
        for shape in document["shapes"]:
            match = _RULER.fullmatch(name_key(str(shape["label"])))
            if match and shape.get("shape_type") in ("line", "linestrip"):
                stated = match[1] and float(match[1].replace(",", ".")) * (10 if match[2] == "cm" else 1)
                pixels = float(np.linalg.norm(np.diff(np.array(shape["points"], float), axis=0), axis=1).sum())
                scales.append((stated or usual_mm or math.nan) / pixels)
        drawn_on = sorted(document.get(key) or 0 for key in ("imageWidth", "imageHeight"))
    except (ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError):
        return Scale(None, "ruler unreadable")
    if not scales:
        return Scale(None, "no ruler")
    if not np.isfinite(scales).all() or not min(scales):
        return Scale(None, "ruler has no length")
    if drawn_on not in ([0, 0], sorted((photo.width, photo.height))):
        return Scale(None, "ruler drawn at another size")
    return Scale.uniform(float(np.mean(scales))) if max(scales) < 1.05 * min(scales) else Scale(None, "rulers disagree")


def sheet_column(path: Path, column: str) -> ScaleSource:
    """The column holds millimetres per pixel, unless its header says pixels per millimetre."""
    sheet = Sheet(path, [column])
    index = sheet.index(column)
    inverse = any(words in name_key(sheet.header[index]) for words in _PIXELS_PER_MM) or sheet.unit(column) == "px/mm"
    if not inverse and not re.fullmatch(r"mm|px|mm ?(/|per) ?(px|pixel)", sheet.unit(column) or "mm"):
        raise CrayfishError(f"{path}: {column!r} must be in mm/px or px/mm, not {sheet.unit(column)}")
    named = [cell for cell in sheet.header if name_key(cell) in IMAGE_HEADERS]
    key = (named or [cell for place, cell in enumerate(sheet.header) if cell and place != index])[0]
    values = dict(zip(sheet.rows, sheet.numbers(column, list(sheet.rows)), strict=True))
    for row in (row for row, value in values.items() if value is not None and value <= 0):
        raise CrayfishError(f"{path}: row {row}: {column!r} must be above 0")
    scales = defaultdict(set)
    for name, value in zip(sheet.texts(key, sheet.rows), values.values(), strict=True):
        scales[path_ends(name or "")[0]].add(value)

    def scale_of(photo: Photo) -> Scale:
        names = path_ends(photo.source.absolute().as_posix()) if isinstance(photo.source, Path) else []
        found = next((set(scales[name]) for name in names if name in scales), set())
        if len(found) != 1 or not (value := found.pop()):
            return Scale(None, "scales disagree" if len(found) > 1 else "no scale in the sheet")
        return Scale.uniform(1 / value if inverse else value)

    return scale_of
