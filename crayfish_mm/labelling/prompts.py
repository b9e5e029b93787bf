"""Turning the boxes and points that a person has drawn in a LabelMe file into outlines."""

from collections.abc import Collection, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from crayfish_mm.common.files import replacing
from crayfish_mm.data import geometry
from crayfish_mm.data.formats.image_labels import IGNORED
from crayfish_mm.data.formats.labelme import as_bytes
from crayfish_mm.data.formats.prelabel_files import keep_copy, read_document
from crayfish_mm.data.formats.prelabels import as_prelabel, is_ticked, mark_of
from crayfish_mm.data.records import Record
from crayfish_mm.inference.writers.labelme import editable_pieces
from crayfish_mm.labelling.sam import Prompt, Sam

Shape = dict[str, Any]

_POINTS = ("point", "points")


def outline_prompts(record: Record, path: Path, sam: Sam, stay_boxes: Collection[str]) -> bool:
    """Rewrite the record's label file `path`, and keep a copy of it as it was. Returns whether anything changed.

    The outlines are a model's, so the file is a pre-label until a person has checked it. One that is ticked as checked
    is final, and so are boxes of the classes in `stay_boxes`.
    """
    document, size = read_document(path), (record.width, record.height)
    declared = (document.get("imageWidth") or size[0], document.get("imageHeight") or size[1])
    if is_ticked(document) or declared != size or not (groups := list(_prompts(document, stay_boxes))):
        return False
    window, answers = sam.answer(record.source, size, [_as_prompt(group, size) for group in groups])
    key = "part" if mark_of(document).get("group_id") == "animal" else "group_id"
    shapes = list(document["shapes"])
    unused = count(1 + max((each[key] for each in shapes if isinstance(each.get(key), int)), default=0))
    for (first, *others), logits in zip(groups, answers, strict=True):
        if pieces := editable_pieces(window.pieces_of(logits), max(size)):
            joined = {key: next(unused)} if pieces[1:] and first.get(key) is None else {}
            outlines = [first | {"shape_type": "polygon", "points": geometry.rounded(p[0])} | joined for p in pieces]
            shapes = [each for each in shapes if not any(each is other for other in others)]
            shapes = [new for each in shapes for new in (outlines if each is first else [each])]
    if shapes == document["shapes"] or read_document(path) != document:  # Somebody may have saved it meanwhile.
        return False
    notes = {"group_id": "animal"} if key == "part" else {}
    keep_copy(path)
    with replacing(path) as partial:
        partial.write_bytes(as_bytes(as_prelabel({**document, "shapes": shapes}, notes | {"prompted": True})))
    return True


def _prompts(document: Mapping[str, Any], stay_boxes: Collection[str]) -> Iterator[list[Shape]]:
    """The shapes of each object that has no outline yet. Points with one label and `group_id` are on one object."""
    objects: dict[object, list[Shape]] = {}
    by_animal = mark_of(document).get("group_id") == "animal"
    for index, shape in enumerate(document.get("shapes") or []):
        alone = shape.get("group_id") is None or by_animal
        objects.setdefault(index if alone else (shape["label"], shape["group_id"]), []).append(shape)
    for shapes in objects.values():
        kinds, first = [shape.get("shape_type") for shape in shapes], shapes[0]
        if first["label"] == IGNORED or first.get("difficult") or not set(kinds) <= {"rectangle", *_POINTS}:
            continue
        if "rectangle" in kinds and first["label"] in stay_boxes:
            continue
        # Several boxes under one id are several objects, such as the legs of one animal.
        yield from ([shape] for shape in shapes) if kinds.count("rectangle") > 1 else [shapes]


def _as_prompt(shapes: list[Shape], size: tuple[int, int]) -> Prompt:
    inside = {id(shape): np.clip(shape["points"], 0, size).astype(float) for shape in shapes}
    boxes = [geometry.bounds([[inside[id(shape)]]]) for shape in shapes if shape["shape_type"] == "rectangle"]
    points = [(x, y) for shape in shapes if shape["shape_type"] in _POINTS for x, y in inside[id(shape)].tolist()]
    return Prompt(boxes[0] if boxes else None, points)
