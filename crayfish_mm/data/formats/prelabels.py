"""Who made a LabelMe file: a model or a person.

A pre-label carries the digest of its shapes under a key of its own, which LabelMe and X-AnyLabeling keep when they
save. It is a person's once the shapes no longer match, or it is marked as checked. Version 0.2.0 wrote no such mark,
and other tools write none, so their files are judged by the scores of their shapes.
"""

import base64
import hashlib
import json
from collections.abc import Mapping
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from crayfish_mm.common.images import ImageError, open_image
from crayfish_mm.data.formats.folder import Folder
from crayfish_mm.data.formats.image_labels import is_confidence
from crayfish_mm.detection.shapes import Ring

Document = Mapping[str, Any]

CHECKED = "checked"
"""The name of our checkbox in LabelMe's Flags panel, and of X-AnyLabeling's own mark."""

_MARK = "prelabel"
_FILE_KEYS = {_MARK, "version", "shapes", "imagePath", "imageData", "imageHeight", "imageWidth"}
_SHAPE_KEYS = {"label", "points", "shape_type", "group_id", "mask", "difficult", "score", "animal", "part"}
_OLD_START = '{\n  "version": "5.4.1",\n  "flags": {},\n  "shapes": ['


class Origin(Enum):
    PERSON = auto()
    MARKED = auto()
    """Our pre-label, with the shapes that the model gave it."""
    OLD = auto()
    """A pre-label of version 0.2.0, which no labelling tool has saved since."""
    SCORED = auto()
    """Every shape has a score, and a tool has saved the file. A person may or may not have been through it."""


def as_prelabel(document: Document, notes: Document | None = None) -> dict[str, Any]:
    """`notes` go into the mark. Readers know these two:

    - `"group_id": "animal"`: the ids number animals, and the pieces of one instance share a `part` number instead.
    - `"prompted": true`: a person drew boxes or points, and a model only outlined them. No model may replace it.
    """
    about = f"Written by a model. Change the shapes or tick '{CHECKED}' to make it yours."
    flags = {**(document.get("flags") or {}), CHECKED: False}
    return {**document, "flags": flags, _MARK: {"about": about, **(notes or {}), "shapes": _digest(document["shapes"])}}


def mark_of(document: Document) -> Document:
    """Empty unless the file began as our pre-label."""
    return mark if isinstance(mark := document.get(_MARK), dict) else {}


def is_ticked(document: Document) -> bool:
    flags = document.get("flags")
    return document.get(CHECKED) is True or (isinstance(flags, dict) and flags.get(CHECKED) is True)


def origin_of(document: Document, path: Path, folder: Folder) -> Origin:
    """`document` is the content of the file `path`, which lies in `folder`."""
    shapes = document.get("shapes") or []
    if is_ticked(document):
        return Origin.PERSON
    try:
        if isinstance(mark := document.get(_MARK), dict):
            return Origin.MARKED if mark.get("shapes") == _digest(shapes) else Origin.PERSON
        if not shapes:
            return Origin.OLD if _old_content(path) and not _is_old_conversion(folder) else Origin.PERSON
        if any(shape.get("score") is None for shape in shapes):
            return Origin.PERSON
        if document.get("version") == "5.4.1" and all(next(iter(shape)) == "label" for shape in shapes):
            return Origin.OLD  # LabelMe would have put the score first, and X-AnyLabeling its own version.
        scored = any(is_confidence(float(shape["score"])) for shape in shapes)
        return Origin.SCORED if scored and not _dragged(shapes) else Origin.PERSON
    except (ValueError, TypeError, KeyError, AttributeError, ImageError):  # No model wrote such shapes.
        return Origin.PERSON


def has_notes(document: Document) -> bool:
    """Whether a person has added anything beside the shapes, such as a description or a ticked flag."""
    extras = [value for key, value in document.items() if key not in _FILE_KEYS]
    extras += [value for shape in document["shapes"] or [] for key, value in shape.items() if key not in _SHAPE_KEYS]
    return any(any(value.values()) if isinstance(value, dict) else value for value in extras)


def _digest(shapes: list[Document]) -> str:
    return hashlib.sha256("".join(sorted(map(_essence, shapes))).encode()).hexdigest()[:32]


def _essence(shape: Document) -> str:
    """A shape without what opening and saving alters: key order, number format, a box's corners, a PNG's bytes."""
    kind = shape.get("shape_type")
    points: Ring = np.array(shape["points"], dtype=float).reshape(-1, 2)
    if kind == "rectangle":
        points = np.array([points.min(axis=0), points.max(axis=0)])
    else:  # LabelMe 5 drops a vertex that repeats the first.
        points = np.concatenate([points[:1], points[(points != points[:1]).any(axis=1)]])
    pixels = ""
    if shape.get("mask"):
        with open_image(base64.b64decode(shape["mask"])) as image:
            pixels = np.packbits(np.asarray(image) > 0).tobytes().hex()
    corners = (points.round(3) + 0.0).tolist()  # Adding zero turns -0.0 into 0.0.
    return json.dumps([shape["label"], kind, shape.get("group_id"), bool(shape.get("difficult")), corners, pixels])


def _dragged(shapes: list[Document]) -> bool:
    """Version 0.2.0 rounded to three decimals, so a few longer numbers after a save in LabelMe are moved vertices."""
    if any(next(iter(shape)) != "score" for shape in shapes):
        return False
    values = np.concatenate([np.ravel(shape["points"]) for shape in shapes])
    return bool(0 < np.mean(np.abs(values - values.round(3)) > 1e-7) < 0.5)


def _old_content(path: Path) -> str:
    """The file's text if version 0.2.0 wrote it, which unlike LabelMe ended the last line. Otherwise no text."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        content = _OLD_START + file.read() if file.read(len(_OLD_START)) == _OLD_START else ""
    return content if content.endswith("\n") else ""


@lru_cache(maxsize=1)
def _is_old_conversion(folder: Folder) -> bool:
    """Without shapes, the files of 0.2.0's `data convert` equal its pre-labels, so their neighbours must tell."""
    files = (_old_content(path) for path in folder.all_files if path.suffix == ".json" and path.is_file())
    return {'"score":' in content for content in files if '"points":' in content} == {False}
