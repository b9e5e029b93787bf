"""Pascal VOC: one XML file of boxes for each image, and splits listed in `ImageSets/Main`."""

from pathlib import Path
from xml.etree.ElementTree import Element

from pydantic import BaseModel

from crayfish_mm.data import geometry
from crayfish_mm.data.formats.folder import Folder, as_posix, split_named
from crayfish_mm.data.formats.sheets import Labels, Shape, Sheet
from crayfish_mm.data.formats.text import Coordinate, read_lines, read_xml
from crayfish_mm.data.records import SPLITS
from crayfish_mm.runtime.images import IMAGE_SUFFIXES


class _Object(BaseModel):
    """Corners are taken as written: labelling tools count pixels from 0, though the first VOC sets counted from 1."""

    name: str
    difficult: bool = False
    xmin: Coordinate
    ymin: Coordinate
    xmax: Coordinate
    ymax: Coordinate


class _Size(BaseModel):
    width: int = 0
    height: int = 0


def read(folder: Folder) -> Labels:
    labels = Labels(folder)
    for path in folder.with_suffix(".xml"):
        with labels.reading(path):
            if (root := read_xml(path)).tag == "annotation":
                _add(labels, path, root)
    if labels.sheets:
        _apply_lists(labels)
    return labels


def _fields(*elements: Element | None) -> dict[str, str]:
    children = (child for element in elements if element is not None for child in element)
    return {child.tag: child.text.strip() for child in children if child.text and child.text.strip()}


def _add(labels: Labels, path: Path, root: Element) -> None:
    shapes = []
    for number, element in enumerate(root.iterfind("object"), 1):
        with labels.reading(path, where := f"object {number}"):
            found = _Object.model_validate(_fields(element, element.find("bndbox")))
            ring = geometry.rectangle(found.xmin, found.ymin, found.xmax, found.ymax)
            shapes.append(Shape(where, found.name, [[ring]], outlined=False, crowd=found.difficult))
    size = _Size.model_validate(_fields(root.find("size")))
    image = labels.paired_image(path, root.findtext("filename") or "")
    declared = (size.width, size.height) if size.width and size.height else None
    labels.sheets.append(Sheet(path, image, shapes, size=declared, split=labels.folder.split_of(path, image)))


def _apply_lists(labels: Labels) -> None:
    """Each `ImageSets/Main` speaks for the folder that holds it. `trainval` is train where the others are silent."""
    lists: dict[Path, dict[str, dict[str, Path]]] = {}
    for path in labels.folder.all_files:
        split = "trainval" if path.stem.lower() == "trainval" else split_named([path.stem])
        home = path.parent.parent if path.parent.name.lower() == "main" else path.parent
        if split and path.suffix.lower() == ".txt" and home.name.lower() == "imagesets":
            with labels.reading(path):
                lists.setdefault(home.parent, {})[split] = {_stem(line): path for _, line in read_lines(path)}
    for home, listed in lists.items():
        for sheet in [sheet for sheet in labels.sheets if sheet.file.is_relative_to(home)]:
            stem = sheet.file.stem.casefold()
            splits = [split for split in SPLITS if stem in listed.get(split, ())]
            splits = splits or (["train"] if stem in listed.get("trainval", ()) else [])
            if splits[1:]:
                labels.report("warning", "listed-twice", sheet, f"is in {' and '.join(splits)}; kept in {splits[0]}")
            sheet.split = splits[0] if splits else None
        stems = {path.stem.casefold() for path in labels.folder.with_suffix(".xml")}
        for stem, path in (item for names in listed.values() for item in names.items() if labels.folder.whole):
            if stem not in stems:
                labels.report("warning", "missing-label", path, f"lists {stem!r}, which has no XML file")


def _stem(line: str) -> str:
    name = as_posix(line)
    return (name.stem if name.suffix.lower() in {*IMAGE_SUFFIXES, ".xml"} else name.name).casefold()
