"""YOLO: a text file of boxes or polygons for each image, in fractions of its sides, with or without `data.yaml`."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, TypeAdapter, model_validator

from crayfish_mm.common.images import find_images
from crayfish_mm.common.names import as_posix
from crayfish_mm.common.text import Coordinate, limit_points, read_lines, read_yaml
from crayfish_mm.data import geometry
from crayfish_mm.data.formats.classes import is_background
from crayfish_mm.data.formats.folder import Folder, normal, split_in_name, split_named
from crayfish_mm.data.formats.foreign import DOTA_ROW
from crayfish_mm.data.formats.image_labels import IGNORED, FolderLabels, ImageLabels, Shape, is_confidence
from crayfish_mm.data.formats.name_lists import Names, find_names, named_like_a_list, possible_list
from crayfish_mm.data.formats.options import ReadOptions
from crayfish_mm.data.formats.split_lists import darknet_settings
from crayfish_mm.data.formats.whole_set import CORNERS, look_like_corners, require_corners
from crayfish_mm.data.formats.yolo_columns import Columns, Row, find_columns, may_be_keypoints
from crayfish_mm.data.records import SPLITS, Instance, Record
from crayfish_mm.detection.shapes import Ring, bridged

PGD_CLASSES = ("cray", "female", "male")
_PGD_FOLDER = re.compile(r"procambarus.clarkii.gonad.dataset|^pgd$", re.IGNORECASE)
_MOST_CLASSES = 10_000
_NUMBERS = TypeAdapter(list[Coordinate])
_CLASS = TypeAdapter(Annotated[int, Field(ge=0, lt=_MOST_CLASSES)])


class _Description(BaseModel):
    names: list[str] | dict[NonNegativeInt, str] = []
    nc: int | None = None
    kpt_shape: tuple[NonNegativeInt, NonNegativeInt] | None = None
    path: str = ""
    train: str | list[str] = ""
    val: str | list[str] = ""
    test: str | list[str] = ""

    @model_validator(mode="after")
    def _as_many_names_as_classes(self) -> Self:
        if self.names and self.nc not in (None, len(self.names)):
            raise ValueError(f"nc is {self.nc}, but there are {len(self.names)} names")
        return self


@dataclass
class _Line:
    labelled: ImageLabels
    where: str
    number: int
    """Of the class."""
    values: Row


def read(folder: Folder, options: ReadOptions, model_classes: Sequence[str] | None) -> FolderLabels:
    labels = FolderLabels(folder)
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
            labels.images.append(ImageLabels(path, image, split=split, relative=True))
    _report_leftovers(labels, {image for image, _ in listed})
    if labels.images:
        lines = [line for labelled in labels.images for line in _read_lines(labels, labelled)]
        names = find_names(labels, file or darknet_settings(folder).get("names"))
        _check_class_0(labels, lines, names)
        names = names or _other_names(labels, sorted({line.number for line in lines}), options.classes, model_classes)
        _add_shapes(labels, lines, names, _columns(labels, lines, description.kpt_shape or options.keypoints), options)
        labels.problems.sort(key=lambda problem: (problem.file, len(problem.shape or ""), problem.shape or ""))
        labels.declared.append(list(names.values()))
        # Label Studio is the tool that writes this file.
        labels.lists_unopened = any(path.name == "notes.json" for path in folder.files)
    return labels


def _find_description(labels: FolderLabels) -> tuple[Path | None, _Description]:
    """The YAML file nearest the top that has `names`; among equals, `data.yaml`."""
    paths = labels.folder.with_suffix(".yaml", ".yml")
    for path in sorted(paths, key=lambda path: (len(path.parts), path.stem != "data")):
        trial = labels if path.stem in ("data", "dataset") or len(paths) == 1 else FolderLabels(labels.folder)
        with trial.reading(path):
            values = read_yaml(path)
            if isinstance(values, dict) and ("names" in values or {"train", "nc"} <= set(values)):
                given = {key: value for key, value in values.items() if value not in ("", "null", "~", "None")}
                # CVAT's keys are the names of its subsets, such as `Validation`.
                splits = {split: value for key, value in given.items() if (split := split_named([key]))}
                return path, _Description.model_validate(splits | given)
    return None, _Description()


def _listed_images(labels: FolderLabels, file: Path, description: _Description) -> Iterator[tuple[Path, str | None]]:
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


def _label_file(image: Path, labels: FolderLabels) -> Path | None:
    """Under `labels` in place of the last `images` folder, beside the image, or in a `labels` folder near it."""
    name, folders = f"{image.stem}.txt", image.parent.parts
    last = [i for i, part in enumerate(folders) if part.lower() in ("images", "jpegimages")][-1:]
    places = [Path(*folders[:i], word, *folders[i + 1 :]) for i in last for word in ("labels", "Labels")]
    places += [image.parent, image.parent / "labels"]
    if image.parent != labels.folder.root and image.parent.name.lower() in ("img", "imgs", "image", "photos"):
        places.append(image.parent.with_name("labels"))
    paths = (place / each for place in places for each in (name, f"{image.stem}.TXT"))
    return next((path for path in paths if path.is_file()), None)


def _report_leftovers(labels: FolderLabels, listed: set[Path]) -> None:
    paired = {labelled.file for labelled in labels.images}
    for image in labels.folder.images if labels.folder.whole else ():
        if image not in listed and (path := _label_file(image, labels)):
            labels.report("warning", "unlisted", image, "has labels but is in no split of the YAML file; left out")
            labels.unused.add(image)
            paired.add(path)
    homes = {path.parent for path in paired if any(part.lower() == "labels" for part in path.parts[-3:-1])}
    for path in labels.folder.with_suffix(".txt"):
        in_labels = path.parent in homes or "labels" in labels.folder.name(path).lower().split("/")
        is_list = named_like_a_list(path) or (split_in_name(path) and not re.search(r"\d", path.stem))
        if in_labels and path not in paired and not is_list:
            labels.report("warning" if paired else "error", "missing-image", path, "there is no image of this name")


def _read_lines(labels: FolderLabels, labelled: ImageLabels) -> Iterator[_Line]:
    with labels.reading(labelled):
        for where, text in read_lines(labelled.file):
            with labels.reading(labelled, where):
                yield _Line(labelled, where, *_numbers(text))


def _numbers(text: str) -> tuple[int, Row]:
    cells = text.split()
    limit_points(len(cells) // 2)
    if DOTA_ROW.fullmatch(text):
        raise ValueError("this is a DOTA row, with pixels and a class's name. Export the labels as YOLO OBB or COCO")
    if len(cells) in (15, 16) and cells[0].isalpha():
        raise ValueError("this is a KITTI row. Export the labels as YOLO, COCO or Pascal VOC")
    if len(cells) < 5:
        raise ValueError(f"expected `class cx cy w h` or `class x1 y1 x2 y2 x3 y3 ...`, found {text!r:.60}")
    # Values are separated by spaces, so a comma within one can only be a decimal mark.
    first, *numbers = _NUMBERS.validate_python([cell.rstrip(",").replace(",", ".") for cell in cells])
    return _CLASS.validate_python(first), np.array(numbers)


def _check_class_0(labels: FolderLabels, lines: Sequence[_Line], names: Names) -> None:
    """Some converters copy a list that starts with the background, and count the rows from the first real class."""
    counts = Counter(line.number for line in lines)
    if counts[0] and (names.get(0) == IGNORED or is_background(names.get(0, ""))) and not counts[max(names)]:
        message = (
            f"{counts[0]:,} rows have class 0, which is {names[0]!r}, and none has the last class, "
            f"{names[max(names)]!r}. Take out of the class list whichever of the two the rows do not count"
        )
        labels.report(
            "error" if counts[0] > len(lines) / 4 else "warning", "shifted-classes", labels.folder.path, message
        )


def _other_names(
    labels: FolderLabels, used: Sequence[int], given: Sequence[str] | None, model_classes: Sequence[str] | None
) -> Names:
    """For a set without a class list. A model's own list does not show how another tool numbered the classes."""
    folder = labels.folder
    if any(_PGD_FOLDER.search(part) for part in labels.images[0].file.parts[-4:-1]):
        return dict(enumerate(PGD_CLASSES))
    unnamed = "no data.yaml or classes.txt names the classes"
    if given:
        if model_classes and given[1:]:
            message = f"{unnamed}, so they are numbered from 0 as in data.read.classes: {', '.join(given)}"
            labels.report("warning", "unnamed-classes", folder.path, message)
        return dict(enumerate(given))
    if model_classes and len(model_classes) == 1 and not any(used) and not model_classes[0].isdecimal():
        return {0: model_classes[0]}
    remedy = "List them in classes.txt, one a line from class 0, or in that order in data.read.classes"
    if used and (path := possible_list(folder, used[-1])):
        message = f"{unnamed}. If this file does, rename it to classes.txt; if not, set data.read.classes"
        labels.report("error", "unnamed-classes", path, message)
    elif used and model_classes and not all(name.isdecimal() for name in model_classes):
        message = f"{unnamed}, and their order need not be the model's ({', '.join(model_classes)}). {remedy}"
        labels.report("error", "unnamed-classes", folder.path, message)
    elif not model_classes:
        labels.report("warning", "unnamed-classes", folder.path, f"{unnamed}, so they go by number. {remedy}")
    return {number: str(number) for number in used}


def _columns(labels: FolderLabels, lines: Sequence[_Line], keypoints: tuple[int, int] | None) -> Columns:
    rows = [line.values for line in lines]
    columns = find_columns(rows, keypoints and keypoints[0] * keypoints[1])
    if columns.keypoints:
        labels.report("note", "keypoints", labels.folder.path, "the rows have keypoints; only their boxes are read")
    elif keypoints is None and columns == Columns() and may_be_keypoints(rows):
        message = (
            "the rows look like a box and keypoints, not like polygons. Give their number and the values for each, "
            "as `kpt_shape: [5, 2]` in data.yaml or data.read.keypoints=[5,2]. For polygons, give [0,0]"
        )
        labels.report("error", "keypoints", labels.folder.path, message)
    return columns


def _add_shapes(
    labels: FolderLabels, lines: Sequence[_Line], names: Names, columns: Columns, options: ReadOptions
) -> None:
    boxes, any_tracked = [], False
    for line in lines:
        with labels.reading(line.labelled, line.where):
            if line.number not in names:
                raise ValueError(f"class {line.number} has no name; the names go from {min(names)} to {max(names)}")
            values, score, tracked = columns.split(line.values)
            ring = _ring(values, corners=options.boxes == "corners")
            is_box = len(values) == 4
            line.labelled.shapes.append(
                Shape(line.where, names[line.number], [[ring]], outlined=not is_box, score=score)
            )
            boxes += [values] if is_box else []
            any_tracked |= tracked
    if options.boxes == "auto" and look_like_corners(boxes, centred=True):
        labels.report("error", "box-corners", labels.folder.path, CORNERS)
    if any_tracked:
        message = (
            "rows have a further whole number, which is taken for a track's number and passed over. "
            "If it is an angle, export the rotated boxes as four corners (YOLO OBB)"
        )
        labels.report("warning", "track-numbers", labels.folder.path, message)
    _mark_model_made(labels)


def _ring(values: Row, corners: bool) -> Ring:
    if (largest := np.abs(values).max()) > 2:
        raise ValueError(f"coordinates are fractions of the image's sides, but one is {largest:g}")
    if len(values) > 4:
        return values.reshape(-1, 2)
    x, y, width, height = values.tolist()
    if corners:
        require_corners(x, y, width, height)
        return geometry.rectangle(x, y, width, height)
    return geometry.rectangle(x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def _mark_model_made(labels: FolderLabels) -> None:
    """A model gives every row of a file a confidence. A lone row with one value too many is more likely damaged."""
    shapes = [shape for labelled in labels.images for shape in labelled.shapes]
    lone = len(shapes) > 1 and sum(shape.score is not None for shape in shapes) == 1
    for labelled in labels.images:
        scored = [shape for shape in labelled.shapes if is_confidence(shape.score)]
        if scored and (any(shape.score is None for shape in labelled.shapes) or (lone and scored[0].outlined)):
            for shape in scored:
                message = "it has one value too many or too few. If the last is a confidence, the other rows lack one"
                labels.report("error", "bad-shape", labelled, message, shape.where)
            labelled.shapes = [shape for shape in labelled.shapes if not is_confidence(shape.score)]
        else:
            labelled.model_made = bool(scored)
    # Beside a model's files, a score of 1 is the model's too, and an empty file only says that it found nothing.
    homes = {labelled.file.parent for labelled in labels.images if labelled.model_made}
    shared = {
        labelled.file.parent for labelled in labels.images if any(shape.score is None for shape in labelled.shapes)
    }
    for labelled in labels.images:
        if labelled.file.parent in homes and (labelled.shapes or labelled.file.parent not in shared):
            labelled.model_made = all(shape.score is not None for shape in labelled.shapes)
        for shape in () if labelled.model_made else labelled.shapes:
            shape.score = None
    if homes:
        labels.report("note", "confidence", labels.folder.path, "rows that end in a confidence are a model's")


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
