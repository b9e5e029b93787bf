"""VisDrone-DET: a text file of comma-separated boxes for each image, in a folder named `annotations`."""

import re

from pydantic import TypeAdapter

from crayfish_mm.common.text import Coordinate, read_lines
from crayfish_mm.data import geometry
from crayfish_mm.data.formats.folder import Folder
from crayfish_mm.data.formats.image_labels import IGNORED, FolderLabels, ImageLabels, Shape

CLASSES = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")
_COLUMNS = 8
_OTHERS = len(CLASSES) + 1
_ROW = TypeAdapter(tuple[Coordinate, Coordinate, Coordinate, Coordinate, float, int])


def read(folder: Folder) -> FolderLabels:
    """Category 0 is an ignored region. The official scorer neither scores nor ignores "others", so they are dropped."""
    labels = FolderLabels(folder, declared=[list(CLASSES)])
    files = [path for path in folder.with_suffix(".txt") if path.parent.name.lower() == "annotations"]
    recognised = False
    for path in files:
        with labels.reading(path):
            rows = [(where, cells) for where, line in read_lines(path) if any(cells := _cells(line))]
            recognised = recognised or any(len(cells) == _COLUMNS for _, cells in rows)
            image = labels.paired_image(path, "")
            labelled = ImageLabels(path, image, split=folder.split_of(path))
            for where, cells in rows:
                with labels.reading(labelled, where):
                    labelled.shapes += _shapes(where, cells)
            labels.images.append(labelled)
    return labels if recognised else FolderLabels(folder)


def _cells(line: str) -> list[str]:
    """Some of the official rows end in a comma."""
    return [cell.strip(' "') for cell in re.split(r"[,;\t]", line.rstrip(",; "), maxsplit=_COLUMNS)]


def _shapes(where: str, cells: list[str]) -> list[Shape]:
    if len(cells) != _COLUMNS:
        raise ValueError("a row has 8 numbers: left,top,width,height,score,category,truncation,occlusion")
    x, y, width, height, scored, category = _ROW.validate_python(cells[:6])
    if not 0 <= category <= _OTHERS:
        raise ValueError(f"category {category} is not one of 0 to {_OTHERS}")
    if category == _OTHERS:
        return []
    label = CLASSES[category - 1] if category else IGNORED
    return [Shape(where, label, [[geometry.rectangle(x, y, x + width, y + height)]], outlined=False, crowd=not scored)]
