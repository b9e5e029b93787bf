"""YOLO: a text file of boxes or polygons for each image, in fractions of its sides, with or without `data.yaml`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AliasChoices, BaseModel, Field, NonNegativeInt, TypeAdapter, model_validator

from crayfish_mm.data import geometry
from crayfish_mm.data.formats.folder import Folder, as_posix, normal, split_named
from crayfish_mm.data.formats.sheets import Labels, Shape, Sheet
from crayfish_mm.data.formats.text import Coordinate, limit_points, read_lines, read_yaml
from crayfish_mm.data.records import SPLITS, Instance, Record
from crayfish_mm.runtime.images import find_images
from crayfish_mm.runtime.shapes import Ring, bridged

PGD_CLASSES = ("cray", "female", "male")
_PGD_FOLDER = re.compile(r"procambarus.clarkii.gonad.dataset|^pgd$", re.IGNORECASE)
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_MOST_CLASSES = 10_000
_NUMBERS = TypeAdapter(list[Coordinate])
_CLASS = TypeAdapter(Annotated[int, Field(ge=0, lt=_MOST_CLASSES)])


class _Description(BaseModel):
    names: list[str] | dict[NonNegativeInt, str] = []
    nc: int | None = None
    path: str = ""
    train: str | list[str] = ""
    val: str | list[str] = Field("", validation_alias=AliasChoices("val", "valid", "validation"))
    test: str | list[str] = ""

    @model_validator(mode="after")
    def _as_many_names_as_classes(self) -> Self:
        if self.names and self.nc not in (None, len(self.names)):
            raise ValueError(f"nc is {self.nc}, but there are {len(self.names)} names")
        return self


def read(folder: Folder, classes: Sequence[str] | None) -> Labels:
    """`classes` names the numbers if the files do not."""
    labels = Labels(folder)
    file, description = _find_description(labels)
    if labels.problems:
        return labels
    listed = list(_listed_images(labels, file, description)) if file else []
    if not listed and not labels.problems:
        listed = [(image, folder.split_of(image)) for image in folder.images]
    own = set(folder.files)
    for image, split in listed:
        path = _label_file(image, labels)
        if path and (file or path in own):
            labels.sheets.append(Sheet(path, image, split=split, relative=True))
    _report_leftovers(labels, {image for image, _ in listed})
    if labels.sheets:
        names = _names(labels, description, classes)
        for sheet in labels.sheets:
            _read_rows(labels, sheet, names)
        if not names:
            names = {n: str(n) for n in sorted({int(shape.label) for each in labels.sheets for shape in each.shapes})}
            message = (
                "no data.yaml or classes.txt names the classes, so they go by number; data.read.classes can name them"
            )
            labels.report("warning", "unnamed-classes", folder.path, message)
        labels.declared.append(list(names.values()))
    return labels


def _find_description(labels: Labels) -> tuple[Path | None, _Description]:
    """The YAML file nearest the top that has `names`; among equals, `data.yaml`."""
    paths = labels.folder.with_suffix(".yaml", ".yml")
    for path in sorted(paths, key=lambda path: (len(path.parts), path.stem != "data")):
        trial = labels if path.stem in ("data", "dataset") or len(paths) == 1 else Labels(labels.folder)
        with trial.reading(path):
            values = read_yaml(path)
            if isinstance(values, dict) and ("names" in values or {"train", "nc"} <= set(values)):
                given = {key: value for key, value in values.items() if value not in ("", "null", "~", "None")}
                return path, _Description.model_validate(given)
    return None, _Description()


def _listed_images(labels: Labels, file: Path, description: _Description) -> Iterator[tuple[Path, str | None]]:
    for split in SPLITS:
        entries = getattr(description, split)
        for entry in filter(None, [entries] if isinstance(entries, str) else entries):
            tried = _places(file.parent, description.path, entry)
            place = next((path for path in tried if path.exists()), None)
            if place is None:
                # Roboflow names a test folder even where it exports none.
                message = f"{split}: {entry!r} is not there. Tried {', '.join(map(str, tried))}"
                labels.report("warning" if split == "test" else "error", "missing-split", file, message)
            elif place.is_dir():
                yield from ((image, split) for image in find_images(place))
            else:
                with labels.reading(place):
                    for where, line in read_lines(place):
                        with labels.reading(place, where):
                            yield labels.image_for(place, line), split


def _places(home: Path, base: str, entry: str) -> list[Path]:
    """As written, from the YAML file's folder; without Roboflow's `../`; then the tails of another machine's path."""
    written = as_posix(entry)
    stated = [home / as_posix(base) / written, home / written]
    parts = [part for part in written.parts if part not in ("..", "/")]
    # A tail must keep the split's own name, or every split would become the one `images` folder.
    last = max((i for i, part in enumerate(parts) if split_named([Path(part).stem])), default=len(parts) - 1)
    tails = [home.joinpath(*parts[start:]) for start in range(last + 1)]
    # A neighbouring data set may have the same layout, so one inside the YAML file's folder comes first.
    ordered = [*tails[:1], *stated, *tails[1:]] if written.parts[:1] == ("..",) and not base else [*stated, *tails]
    return list(dict.fromkeys(map(normal, ordered)))


def _label_file(image: Path, labels: Labels) -> Path | None:
    """Under `labels` in place of the last `images` folder, beside the image, or in a `labels` folder near it."""
    name, folders = f"{image.stem}.txt", image.parent.parts
    last = [i for i, part in enumerate(folders) if part.lower() in ("images", "jpegimages")][-1:]
    places = [Path(*folders[:i], word, *folders[i + 1 :]) for i in last for word in ("labels", "Labels")]
    places += [image.parent, image.parent / "labels"]
    if image.parent != labels.folder.root and image.parent.name.lower() in ("img", "imgs", "image", "photos"):
        places.append(image.parent.with_name("labels"))
    paths = (place / each for place in places for each in (name, f"{image.stem}.TXT"))
    return next((path for path in paths if path.is_file()), None)


def _report_leftovers(labels: Labels, listed: set[Path]) -> None:
    paired = {sheet.file for sheet in labels.sheets}
    for image in labels.folder.images if labels.folder.whole else ():
        if image not in listed and (path := _label_file(image, labels)):
            labels.report("warning", "unlisted", image, "has labels but is in no split of the YAML file; left out")
            labels.unused.add(image)
            paired.add(path)
    homes = {path.parent for path in paired if any(part.lower() == "labels" for part in path.parts[-3:-1])}
    for path in labels.folder.with_suffix(".txt"):
        in_labels = path.parent in homes or "labels" in labels.folder.name(path).lower().split("/")
        if in_labels and path not in paired and path.name not in _NAME_LISTS:
            labels.report("warning" if paired else "error", "missing-image", path, "there is no image of this name")


def _names(labels: Labels, description: _Description, classes: Sequence[str] | None) -> dict[int, str]:
    if given := description.names:
        return dict(sorted(given.items())) if isinstance(given, dict) else dict(enumerate(given))
    lists = {}
    for path in (path for path in labels.folder.all_files if path.name.lower() in _NAME_LISTS):
        with labels.reading(path):
            lists[path] = [line for _, line in read_lines(path)]
    longest: list[str] = max(lists.values(), key=len, default=[])
    for path, names in lists.items():
        if names != longest[: len(names)]:
            labels.report("error", "bad-file", path, f"numbers the classes {names}, but another list has {longest}")
    in_pgd = any(_PGD_FOLDER.search(part) for part in labels.sheets[0].file.parts[-4:-1])
    return dict(enumerate(longest or (PGD_CLASSES if in_pgd else classes) or ()))


def _read_rows(labels: Labels, sheet: Sheet, names: dict[int, str]) -> None:
    with labels.reading(sheet):
        for where, line in read_lines(sheet.file):
            with labels.reading(sheet, where):
                sheet.shapes.append(_shape(where, line.split(), names))


def _shape(where: str, cells: list[str], names: dict[int, str]) -> Shape:
    limit_points(len(cells) // 2)
    if len(cells) < 5 or len(cells) % 2 == 0:
        raise ValueError(f"expected `class cx cy w h` or `class x1 y1 x2 y2 x3 y3 ...`, found {len(cells)} values")
    # Values are separated by spaces, so a comma within one can only be a decimal mark.
    first, *numbers = _NUMBERS.validate_python([cell.rstrip(",").replace(",", ".") for cell in cells])
    index = _CLASS.validate_python(first)
    if names and index not in names:
        raise ValueError(f"class {index} has no name; the names go up to {max(names)}")
    if (largest := max(map(abs, numbers))) > 2:
        raise ValueError(f"coordinates are fractions of the image's sides, but one is {largest:g}")
    label = names.get(index, str(index))
    if len(numbers) > 4:
        return Shape(where, label, [[np.array(numbers).reshape(-1, 2)]])
    x, y, width, height = numbers
    ring = geometry.rectangle(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return Shape(where, label, [[ring]], outlined=False)


def yolo_rows(record: Record, classes: Sequence[str], polygons: bool) -> Iterator[str]:
    """A row for each instance. Ignored regions have none. With `polygons`, a box is written as its four corners."""
    for instance in record.instances:
        if instance.label is not None and not instance.crowd:
            corners = np.reshape(instance.box, (2, 2))
            points: Any = _one_ring(instance) if polygons else [corners.mean(axis=0), corners[1] - corners[0]]
            values = np.ravel(np.divide(points, (record.width, record.height)))
            yield " ".join([str(classes.index(instance.label)), *(f"{value:.7f}" for value in values)])


def _one_ring(instance: Instance) -> Ring:
    """A row holds one polygon, so pieces and holes are joined by lines without area."""
    overlapping = len(instance.pieces) > 1 and not instance.bitmap
    pieces = geometry.united(instance.pieces) if overlapping else instance.pieces
    return bridged([ring for piece in pieces for ring in piece])
