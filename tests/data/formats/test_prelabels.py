import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from crayfish_mm.data.formats.prelabels import as_prelabel
from tests.data.labelled import TRIANGLE, kinds, labelme, mask_shape, png, scan, shape, texture, write, write_image

BOX = shape("leg", [[3, 4], [20.5, 25]], "rectangle", score=0.5)
MASK = np.tri(6, dtype=bool)


def made_by_model(folder):
    return [record.model_made for record in scan(folder).records]


def prelabel(folder, change):
    shapes = [shape(points=[*TRIANGLE, TRIANGLE[0]], score=0.9), dict(BOX), mask_shape(MASK, 20, 20)]
    path = labelme(folder / "a.jpg", shapes)
    document = as_prelabel(json.loads(path.read_bytes()))
    change(document, document["shapes"])
    write(path, document)


UNCHANGED = {
    "nothing": lambda file, shapes: None,
    "another order": lambda file, shapes: shapes.reverse(),
    "floats and no repeated vertex": lambda file, shapes: shapes[0].update(points=np.float64(TRIANGLE).tolist()),
    "four corners": lambda file, shapes: shapes[1].update(points=[[3, 4], [20.5, 4], [20.5, 25], [3, 25]]),
    "the mask encoded again": lambda file, shapes: shapes[2].update(mask=png(MASK.astype(np.uint8) * 255)),
    "defaults filled in": lambda file, shapes: shapes[0].update(difficult=False, group_id=None, attributes={}),
    "a failed review": lambda file, shapes: file.update(checked="failed", version="4.2.1"),
    "another flag": lambda file, shapes: file["flags"].update(blurred=True),
}
CHANGED = {
    "moved": lambda file, shapes: shapes[1].update(points=[[3, 4.1], [20.5, 25]]),
    "renamed": lambda file, shapes: shapes[1].update(label="claw"),
    "grouped": lambda file, shapes: shapes[1].update(group_id=1),
    "painted": lambda file, shapes: shapes[2].update(mask=png(MASK.T.astype(np.uint8))),
    "one deleted": lambda file, shapes: shapes.pop(),
    "all deleted": lambda file, shapes: shapes.clear(),
    "checked in LabelMe": lambda file, shapes: file["flags"].update(checked=True),
    "checked in X-AnyLabeling": lambda file, shapes: file.update(checked=True),
}


@pytest.mark.parametrize("name", [*UNCHANGED, *CHANGED])
def test_only_a_change_of_shapes_or_a_tick_makes_a_prelabel_a_persons(name, tmp_path):
    prelabel(tmp_path, (UNCHANGED | CHANGED)[name])
    assert made_by_model(tmp_path) == [name in UNCHANGED]


@pytest.mark.parametrize(
    ("shapes", "keys", "model_made"),
    [
        ([shape(score=0.9)], {}, True),
        ([{"score": 0.9, **shape()}], {"version": "5.8.1"}, True),
        (
            [shape(points=(np.array(TRIANGLE) + 1 / 3).tolist(), score=0.9)],
            {"version": "4.2.1", "checked": False},
            True,
        ),
        ([{"score": 0.9, **shape(points=[[2, 2], [12, 2], [2.1234567, 12.7654321]])}], {}, False),
        ([shape(score=0.9)], {"flags": {"checked": True}}, False),
        ([shape(score=0.9)], {"checked": True}, False),
        ([shape(score=None)], {"checked": False}, False),
        ([BOX, shape(score=None)], {}, False),
        ([shape(score=1)], {"version": "4.2.1"}, False),
    ],
)
def test_files_without_a_mark_are_judged_by_their_scores(shapes, keys, model_made, tmp_path):
    labelme(tmp_path / "a.jpg", shapes, **keys)
    assert made_by_model(tmp_path) == [model_made]
    assert (("warning", "unmarked-pre-label") in kinds(scan(tmp_path))) == model_made


@pytest.mark.parametrize(
    ("neighbour", "ending", "is_negative"),
    [([], "\n", False), ([BOX], "\n", False), ([shape()], "\n", True), ([BOX], "", True), ([BOX], "\r\n", False)],
    ids=["alone", "among pre-labels", "from data convert", "saved by LabelMe", "with a Windows line end"],
)
def test_an_empty_file_of_0_2_is_a_negative_only_if_a_person_made_it(neighbour, ending, is_negative, tmp_path):
    for name, shapes, end in (("empty", [], ending), ("other", neighbour, "\n")):
        image = write_image(tmp_path / f"{name}.jpg")
        document = {"version": "5.4.1", "flags": {}, "shapes": shapes, "imagePath": image.name, "imageData": None}
        write(image.with_suffix(".json"), json.dumps(document, indent=2) + end)
    assert ("empty.jpg" in [record.name for record in scan(tmp_path).records]) == is_negative


SAVED = {"box": True, "moved": False, "old_moved": False, "old_saved": True, "ticked": False}


@pytest.mark.parametrize(
    ("writer", "expected"),
    [("crayfish-0.2.0", {"old_saved": True}), ("labelme-5.4.1", SAVED), ("labelme-7.9.1", SAVED)],
)
def test_files_as_the_real_programs_saved_them(writer, expected, tmp_path):
    """Pre-labels, those of 0.2.0 named `old`, that LabelMe saved as they were, or with a vertex moved or a tick."""
    for path in (Path(__file__).parent / "stored" / writer).iterdir():
        shutil.copy(path, tmp_path)
        write_image(tmp_path / f"{path.stem}.jpg", texture(0, 640, 480))
    assert {record.source.stem: record.model_made for record in scan(tmp_path).records} == expected
