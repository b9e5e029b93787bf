"""VisDrone-DET: a text file of comma-separated boxes for each image, in a folder named `annotations`."""

from pydantic import TypeAdapter

from crayfish_mm.data import geometry
from crayfish_mm.data.formats.folder import Folder
from crayfish_mm.data.formats.sheets import IGNORED, Labels, Shape, Sheet
from crayfish_mm.data.formats.text import Coordinate, read_lines

CLASSES = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")
_OTHERS = len(CLASSES) + 1
_ROW = TypeAdapter(tuple[Coordinate, Coordinate, Coordinate, Coordinate, float, int])


def read(folder: Folder) -> Labels:
    """Category 0 is an ignored region. The official scorer neither scores nor ignores "others", so they are dropped."""
    labels = Labels(folder, declared=[list(CLASSES)])
    files = [path for path in folder.with_suffix(".txt") if path.parent.name.lower() == "annotations"]
    with_commas = False
    for path in files:
        with labels.reading(path):
            rows = list(read_lines(path))
            with_commas = with_commas or any("," in row for _, row in rows)
            image = labels.paired_image(path, "")
            sheet = Sheet(path, image, split=folder.split_of(path))
            for where, row in rows:
                with labels.reading(sheet, where):
                    sheet.shapes += _shapes(where, row)
            labels.sheets.append(sheet)
    return labels if with_commas else Labels(folder)


def _shapes(where: str, row: str) -> list[Shape]:
    cells = [cell.strip() for cell in row.rstrip(", ").split(",", 8)]
    if len(cells) != 8:
        raise ValueError("a row has 8 numbers: left,top,width,height,score,category,truncation,occlusion")
    x, y, width, height, scored, category = _ROW.validate_python(cells[:6])
    if not 0 <= category <= _OTHERS:
        raise ValueError(f"category {category} is not one of 0 to {_OTHERS}")
    if category == _OTHERS:
        return []
    label = CLASSES[category - 1] if category else IGNORED
    return [Shape(where, label, [[geometry.rectangle(x, y, x + width, y + height)]], outlined=False, crowd=not scored)]
