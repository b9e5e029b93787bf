"""LabelMe of every version, X-AnyLabeling and ISAT: one JSON file for each image."""

import base64
import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

from crayfish_mm.common.files import cache_folder, replacing, write_json
from crayfish_mm.common.images import ImageError, open_image, read_image
from crayfish_mm.common.names import as_posix
from crayfish_mm.common.text import Coordinate, limit_points, read_json
from crayfish_mm.data import geometry
from crayfish_mm.data.formats import isat
from crayfish_mm.data.formats.image_labels import IGNORED, DrawnOn, FolderLabels, ImageLabels, Shape
from crayfish_mm.data.formats.prelabels import CHECKED, Origin, as_prelabel, mark_of, origin_of
from crayfish_mm.data.records import Instance, Record
from crayfish_mm.data.thumbnails import cache_key
from crayfish_mm.detection.shapes import Piece, pieces_to_rle

_WITHOUT_AREA = ("line", "linestrip", "point", "points")
_POLYGONS = ("polygon", "oriented_rectangle", "rotation", "quadrilateral")
_POINTS_NEEDED = {"rectangle": (2, 4), "circle": (2,), "mask": (2,), "cuboid": (8,)}
_X_ANYLABELING_KEYS = {"difficult", "attributes"}
_FIRST_UPRIGHT_VERSION = (3, 7)
_BACKGROUNDS = ("_background_", "__background__")
_UNMARKED = (
    "is taken for a pre-label, since {}. If a person has been through it, mark it as checked: in X-AnyLabeling, or "
    f"under Flags after starting `labelme --flags {CHECKED}`"
)


class _File(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    shapes: list[Any] | None
    version: str | None = None
    imagePath: str | None = None
    imageData: str | None = None
    imageWidth: int | None = None
    imageHeight: int | None = None


class _Shape(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    label: str
    points: list[tuple[Coordinate, Coordinate]]
    shape_type: str | None = None
    group_id: int | None = None
    mask: str | None = None
    difficult: bool | None = None
    score: float | None = None
    layer: Any = None
    part: int | Any = Field(None, union_mode="left_to_right")  # Other tools may use this key for anything.


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and ("shapes" in document or "imagePath" in document or isat.recognises(document))


def load(path: Path) -> Any:
    """Any JSON file. An embedded image is unpacked into the cache folder, and `imageData` becomes its name there.

    The rest of such a file is cached too: photographs are most of its bytes, and would be parsed on every run.
    """
    slim = _unpacked(f"{cache_key(path)}.json")
    if slim.is_file() and _unpacked((document := json.loads(slim.read_bytes()))["imageData"]).is_file():
        return document
    document = read_json(path)
    if recognises(document) and document.get("imageData") and isinstance(document["imageData"], str):
        content = _decoded(document["imageData"], "imageData")
        document["imageData"] = cache_key(content)
        with replacing(_unpacked(document["imageData"])) as partial:
            partial.write_bytes(content)
        write_json(slim, document, indent=None)
    return document


def _unpacked(name: str) -> Path:
    return cache_folder("embedded") / name


def _decoded(text: str, key: str) -> bytes:
    try:
        return base64.b64decode(text.rpartition("base64,")[2])
    except ValueError:
        raise ValueError(f"{key} is not valid base64") from None


def add(labels: FolderLabels, path: Path, document: dict[str, Any]) -> None:
    if from_isat := isat.recognises(document):
        isat.declare_classes(labels, path.parent)
        document = isat.as_labelme(document)
    file = _File.model_validate(document)
    written = file.imagePath or ""
    labelled = ImageLabels(
        path, path.with_suffix(_suffix(written)), frame="raw" if from_isat else _frame(file, document)
    )
    labelled.mark, found = mark_of(document), False
    with labels.reading(labelled):
        if file.imageData:
            labelled.embedded = _unpacked(file.imageData)
            named = _numbered_for(labels, path, written) or labels.folder.namesake(path, written)
            labelled.image = named or labelled.image
        else:
            labelled.image = image_of(labels, path, written)
        found = True
    layers = []
    for number, values in enumerate(file.shapes or [], 1):
        with labels.reading(labelled, where := f"shape {number}"):
            if isinstance(values, dict) and isinstance(values.get("points"), list):
                limit_points(len(values["points"]))
            shape = _Shape.model_validate(values)
            if shape.shape_type in _WITHOUT_AREA:
                message = f"{shape.label!r} is a {shape.shape_type}, which has no area; left out"
                labels.report("warning", "no-area", labelled, message, where)
            else:
                animal = values.get("animal")
                if labelled.mark.get("group_id") == "animal":
                    animal, shape.group_id = shape.group_id, shape.part if isinstance(shape.part, int) else None
                labelled.shapes.append(_read_shape(shape, where, animal))
                layers.append((shape.layer or 0) if from_isat else 0)
    _cut_backgrounds(labels, labelled, layers)
    origin = origin_of(document, path, labels.folder)
    labelled.model_made = origin is not Origin.PERSON
    if origin in (Origin.OLD, Origin.SCORED):
        sign = "all its shapes have a model's score" if file.shapes else "version 0.2.0 wrote it, with no shapes"
        labels.report("warning", "unmarked-pre-label", labelled, _UNMARKED.format(sign))
    if (file.imageWidth or 0) > 0 and (file.imageHeight or 0) > 0:
        labelled.size = (file.imageWidth or 0, file.imageHeight or 0)
    labelled.split = labels.folder.split_of(path, labelled.image)
    labels.images += [labelled] if found else []


def image_of(labels: FolderLabels, path: Path, written: str) -> Path:
    """The image of the label file `path`, whose `imagePath` is `written`."""
    return _numbered_for(labels, path, written) or labels.paired_image(path, written)


def _numbered_for(labels: FolderLabels, path: Path, written: str) -> Path | None:
    """The image of a file such as x_2.json that was numbered because x.json is another image's, as pre-labels are.

    Its name must not pair it with an x_2.jpg.
    """
    target = as_posix(written)
    numbered = re.fullmatch(rf"{re.escape(target.stem)}(_\d+|{re.escape(target.suffix)}(_\d+)?)", path.stem)
    if not written or not numbered or not (first := path.with_name(f"{target.stem}.json")).is_file():
        return None
    other = load(first)
    taken = isinstance(other, dict) and as_posix(str(other.get("imagePath"))) != target
    return labels.folder.find_image(path, written) if taken else None


def _cut_backgrounds(labels: FolderLabels, labelled: ImageLabels, layers: Sequence[float]) -> None:
    """The tools make a hole by drawing background over an outline. Of two shapes in one layer, the later is on top."""
    stack = [labelled.shapes[index] for index in np.argsort(layers, kind="stable")]
    erases = [shape.label.strip().casefold() in _BACKGROUNDS for shape in stack]
    if not any(erases):
        return
    remains = geometry.erased([shape.pieces for shape in stack], erases)
    for shape, pieces in zip(stack, remains, strict=True):
        if pieces and shape.outlined:
            shape.pieces = pieces
            labels.report("note", "cut-out", labelled, f"background was cut out of {shape.label!r}", shape.where)


def _suffix(written: str) -> str:
    return ".png" if as_posix(written).suffix.lower() == ".png" else ".jpg"


def _frame(file: _File, document: dict[str, Any]) -> DrawnOn:
    """The two tools' version numbers overlap, so each is known by keys that only it writes."""
    version = tuple(map(int, re.findall(r"\d{1,4}", file.version or "")[:2]))
    if "lineColor" in document and version < _FIRST_UPRIGHT_VERSION:
        return "raw"
    keys = {key for shape in file.shapes or [] if isinstance(shape, dict) for key in shape}
    return "either" if keys >= _X_ANYLABELING_KEYS and version >= (2, 4) else "sized"


def _read_shape(shape: _Shape, where: str, animal: Any) -> Shape:
    kind = shape.shape_type or "polygon"
    return Shape(
        where,
        shape.label,
        _pieces(shape, kind),
        outlined=kind not in ("rectangle", "cuboid"),
        crowd=bool(shape.difficult),
        group=shape.group_id,
        animal=animal if isinstance(animal, int) else None,
        bitmap=kind == "mask",
        score=shape.score,
    )


def _pieces(shape: _Shape, kind: str) -> list[Piece]:
    points = np.array(shape.points, dtype=float).reshape(-1, 2)
    if kind in _POLYGONS:
        return [[points]]
    if kind not in _POINTS_NEEDED:
        raise ValueError(f"unknown shape_type {kind!r:.40}")
    if len(points) not in _POINTS_NEEDED[kind]:
        raise ValueError(f"a {kind} has {' or '.join(map(str, _POINTS_NEEDED[kind]))} points, not {len(points)}")
    if kind == "circle":
        return [[geometry.circle(points[0], float(np.hypot(*(points[1] - points[0]))))]]
    if kind != "mask":
        return [[geometry.rectangle(*geometry.bounds([[points]]))]]
    try:
        with open_image(_decoded(shape.mask or "", "mask")) as image:
            mask = np.asarray(image if len(image.getbands()) == 1 else image.convert("L")) > 0
    except ImageError as error:
        raise ValueError(f"its mask is {error.reason}") from None
    left, top = points.min(axis=0).round().astype(int)
    return geometry.mask_to_pieces(mask, left, top)


def write_labelme(record: Record, json_path: Path) -> bool:
    """Write a file that LabelMe opens, unless one is there: then return False and leave it as it is."""
    if json_path.exists():
        return False
    with replacing(json_path) as partial:
        partial.write_bytes(labelme_content(record, json_path))
    return True


def labelme_content(record: Record, json_path: Path, notes: Mapping[str, Any] = {}) -> bytes:
    """The bytes of the record's label file, for the place `json_path`.

    They say whether a model made the labels, and then they have the `notes` that `as_prelabel` takes.
    """
    could_be_a_models = all(each.score is not None for each in record.instances)
    document: dict[str, Any] = {
        "version": "5.4.1",
        "flags": {CHECKED: True} if could_be_a_models else {},
        "shapes": [_by_animal(each) if notes.get("group_id") == "animal" else each for each in _shapes(record)],
        **_image_keys(record, json_path),
        "imageHeight": record.height,
        "imageWidth": record.width,
    }
    return as_bytes(as_prelabel(document, notes) if record.model_made else document)


def as_bytes(document: Mapping[str, Any]) -> bytes:
    return (json.dumps(document, indent=2, ensure_ascii=False) + "\n").encode(errors="replace")


def _by_animal(shape: dict[str, Any]) -> dict[str, Any]:
    """The shape with its animal as its `group_id`, by which labelling tools colour and list shapes."""
    part = {} if shape["group_id"] is None else {"part": shape["group_id"]}
    return {key: value for key, value in shape.items() if key != "animal"} | {"group_id": shape.get("animal"), **part}


def _image_keys(record: Record, json_path: Path) -> dict[str, str | None]:
    """An image that LabelMe cannot open from a file is embedded, upright."""
    source = record.source
    if isinstance(source, Path) and source.suffix.lower() not in ("", ".heic", ".heif"):
        image, folder = source.parent.resolve() / source.name, json_path.parent.resolve()
        path = os.path.relpath(image, folder) if image.drive == folder.drive else str(image)
        return {"imagePath": path.replace(os.sep, "/"), "imageData": None}
    content = _encoded(Image.fromarray(read_image(source).pixels), "JPEG", quality=95)
    return {"imagePath": as_posix(record.name).name, "imageData": content}


def _encoded(image: Image.Image, kind: str, **settings: Any) -> str:
    image.save(buffer := io.BytesIO(), kind, **settings)
    return base64.b64encode(buffer.getvalue()).decode()


def _shapes(record: Record) -> Iterator[dict[str, Any]]:
    """Pieces share a `group_id` that no other instance of their class has, so that reading merges exactly them."""
    uses = Counter((each.label, each.group) for each in record.instances)
    unused = count(max((each.group or 0 for each in record.instances), default=0) + 1)
    for instance in record.instances:
        drawn = _drawn(instance, record)
        group = instance.group if uses[instance.label, instance.group] == 1 else None
        if group is None and len(drawn) > 1:
            group = next(unused)
        extra = {"animal": instance.animal, "score": instance.score, "difficult": instance.crowd or None}
        for shape in drawn:
            yield {
                "label": instance.label or IGNORED,
                "group_id": group,
                "description": "",
                "flags": {},
                "mask": None,
                **shape,
                **{key: value for key, value in extra.items() if value is not None},
            }


def _drawn(instance: Instance, record: Record) -> list[dict[str, Any]]:
    if not instance.outlined:
        corners = [np.reshape(geometry.bounds([piece]), (2, 2)) for piece in instance.pieces]
        return [{"shape_type": "rectangle", "points": geometry.rounded(points)} for points in corners]
    if instance.needs_mask:
        rle = pieces_to_rle(instance.pieces, record.height, record.width)
        columns, left = geometry.rle_window(rle["counts"], record.height, record.width)
        if len(rows := np.flatnonzero(columns.any(axis=1)).tolist()):
            mask = Image.fromarray(columns[rows[0] : rows[-1] + 1].astype(np.uint8))
            points = [[left, rows[0]], [left + mask.width - 1, rows[-1]]]
            return [{"shape_type": "mask", "points": points, "mask": _encoded(mask, "PNG")}]
    return [{"shape_type": "polygon", "points": geometry.rounded(piece[0])} for piece in instance.pieces]
