"""What `predict` leaves in its folder, from a stand-in predictor."""

import json
import resource
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from crayfish_mm.animals.measurer import Measurer
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import read_image, write_jpeg
from crayfish_mm.data.convert import convert_dataset
from crayfish_mm.workflows.predict import predict_sources
from tests.data.labelled import labelme, scan, shape, texture, write, write_image
from tests.inference.test_animals import PARTS, crayfish, result
from tests.streams import card

TABLES = ["jsonl", "csv", "overlay"]


class Model:
    """Finds an animal at `x`, but nothing in an image named `blank`, and is interrupted at one named `stop`."""

    card, measurer, sex_rule = card(PARTS), Measurer(PARTS), None

    def __init__(self, x=200):
        self.x = x

    def load(self, path, for_overlay):
        read_image(path)
        return path

    def __call__(self, path):
        if path.stem == "stop":
            raise KeyboardInterrupt
        return replace(result(PARTS, *([] if path.stem == "blank" else crayfish(self.x))), source=path)


def photos(folder, *names):
    for name in names:
        write_image(folder / name, texture(list(name.encode()), 640, 480))
    return folder


def predict(source, out=None, formats=("labelme",), x=200):
    return predict_sources(Model(x), [source], out or source, formats)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def makers(folder):
    return {record.name: record.model_made for record in scan(folder).records}


def edit(path, change):
    document = json.loads(path.read_bytes())
    change(document)
    write(path, document)


def as_written_by_0_2(path, **keys):
    document = {key: value for key, value in json.loads(path.read_bytes()).items() if key != "prelabel"}
    return write(path, json.dumps(document | {"flags": {}} | keys, indent=2) + "\n")


@contextmanager
def disk_holding(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("own", ["animals.csv", "predictions.jsonl", "overlays/a.jpg"])
def test_a_labs_own_file_is_not_overwritten(own, tmp_path):
    photos(tmp_path, "a.jpg")
    write_image(tmp_path / own) if own.endswith("jpg") else write(tmp_path / own, "animal,weight\n1,20\n")
    before = contents(tmp_path)
    with pytest.raises(CrayfishError, match="is in the way"):
        predict(tmp_path, formats=[*TABLES, "labelme"])
    assert contents(tmp_path) == before


def test_a_run_leaves_nothing_of_the_last_but_its_prelabels(tmp_path):
    predict(photos(tmp_path / "old", "a.jpg"), out := tmp_path / "out", [*TABLES, "coco", "labelme"])
    predict(photos(tmp_path / "new", "b.jpg"), out, ["csv"])
    assert sorted(contents(out)) == [
        ".crayfish-predict.json",
        "a.json",
        "animals.csv",
        "animals.html",
        "animals.xlsx",
        "predictions.csv",
    ]


def test_a_failed_run_changes_nothing(tmp_path):
    source, out, formats = photos(tmp_path / "photos", "a.jpg"), tmp_path / "out", [*TABLES, "labelme"]
    predict(source, out, formats)
    before = contents(out)
    with disk_holding(500), pytest.raises(CrayfishError, match="out: cannot be written"):
        predict(source, out, ["labelme"], x=250)
    with pytest.raises(KeyboardInterrupt):
        predict(photos(source, "stop.jpg"), out, formats, x=250)
    with pytest.raises(CrayfishError, match="no image could be read"):
        predict(write(tmp_path / "cut.jpg", "not a picture"), out, formats)
    assert contents(out) == before


def test_the_results_of_0_2_are_recognised_and_kept(tmp_path):
    source, out = photos(tmp_path / "photos", "a.jpg"), tmp_path / "out"
    predict(source, out, [*TABLES, "coco"])
    for newer in (".crayfish-predict.json", "animals.html", "animals.xlsx"):
        (out / newer).unlink()
    write_jpeg(out / "overlays/deep/b.jpg", texture(0, 640, 480))
    old = contents(out)
    photos(out / "overlays", "mine.jpg")
    assert predict(source, out, TABLES, x=250)["earlier"] == str(out / "earlier/1")
    assert contents(out / "earlier/1") == old
    assert sorted(contents(out / "overlays")) == ["a.jpg", "mine.jpg"]


def test_photographs_in_a_folder_named_earlier_are_not_passed_over(tmp_path):
    assert predict(photos(tmp_path, "a.jpg", "earlier/b.jpg"), formats=["csv"])["images"] == 2


def test_prelabels_are_the_models_until_changed_or_checked(tmp_path):
    predict(photos(tmp_path, "a.jpg", "blank.jpg", "checked.jpg", "moved.jpg", "noted.jpg"))
    assert makers(tmp_path) == dict.fromkeys(["a.jpg", "checked.jpg", "moved.jpg", "noted.jpg"], True)
    edit(tmp_path / "checked.json", lambda file: file["flags"].update(checked=True))
    edit(tmp_path / "moved.json", lambda file: file["shapes"][0]["points"].append([9, 9]))
    edit(tmp_path / "noted.json", lambda file: file["shapes"][0].update(description="soft shell"))
    before = contents(tmp_path)
    summary = predict(tmp_path, x=250)
    assert [summary[f"labels_{key}"] for key in ("written", "kept", "copied")] == [3, 2, 1]
    after = contents(tmp_path)
    assert {name for name in after if after[name] != before.get(name)} == {"a.json", "noted.json", "noted.json.bak"}
    assert after["noted.json.bak"] == before["noted.json"]
    assert makers(tmp_path) == {"a.jpg": True, "checked.jpg": False, "moved.jpg": False, "noted.jpg": True}


def test_prelabels_of_0_2_are_refreshed_with_a_copy_unless_a_tool_saved_them(tmp_path):
    predict(photos(tmp_path, "a.jpg", "blank.jpg", "saved.jpg"))
    for name, version in (("a", "5.4.1"), ("blank", "5.4.1"), ("saved", "7.1.0")):
        as_written_by_0_2(tmp_path / f"{name}.json", version=version)
    assert makers(tmp_path) == {"a.jpg": True, "saved.jpg": True}
    before = contents(tmp_path)
    predict(tmp_path, x=250)
    after = contents(tmp_path)
    assert [after[f"{name}.json.bak"] for name in ("a", "blank")] == [before["a.json"], before["blank.json"]]
    assert (after["a.json"] != before["a.json"], after["saved.json"] != before["saved.json"]) == (True, False)


def test_other_json_files_are_kept(tmp_path):
    for name, content in {"a": "torn {", "b": {"camera": "x"}, "c": [1]}.items():
        write(photos(tmp_path, f"{name}.jpg") / f"{name}.json", content)
    before = contents(tmp_path)
    assert predict(tmp_path)["labels_kept"] == 3
    assert contents(tmp_path) == before


def images_of(folder):
    dataset = scan(folder)
    assert not [problem for problem in dataset.problems if problem.level == "error"]
    return {record.label_file: record.source.name for record in dataset.records}


@pytest.mark.parametrize("out", ["photos", "out"])
def test_images_with_one_stem_each_get_their_own_prelabel(out, tmp_path):
    source = photos(tmp_path / "photos", "x.jpg", "x.png", "x_2.jpg")
    for x in (200, 250):
        assert predict(source, tmp_path / out, ["labelme", "overlay"], x)["labels_written"] == 3
        assert images_of(tmp_path / out) == {"x.json": "x.jpg", "x.png.json": "x.png", "x_2.json": "x_2.jpg"}


def test_a_prelabel_never_takes_the_file_of_another_image(tmp_path):
    predict(photos(tmp_path / "a", "x.png"))
    predict(photos(tmp_path / "a", "x.jpg") / "x.jpg", tmp_path / "a")
    assert images_of(tmp_path / "a") == {"x.json": "x.png", "x.jpg.json": "x.jpg"}
    predict(photos(tmp_path / "b", "x.jpg"), photos(tmp_path / "c", "x.jpg"))
    assert [record.source for record in scan(tmp_path / "c").records] == [tmp_path / "b/x.jpg"]


def test_the_numbered_prelabels_of_0_2_read_onto_their_own_images(tmp_path):
    names = {"x.json": "x.jpg", "x_2.json": "x.png", "x_2_2.json": "x_2.jpg"}
    for file, image in names.items():
        photos(tmp_path, image)
        write(tmp_path / file, {"version": "5.4.1", "shapes": [shape(score=0.5)], "imagePath": image})
    assert images_of(tmp_path) == names
    assert predict(tmp_path)["labels_written"] == 3
    assert images_of(tmp_path) == names


@pytest.mark.parametrize("to", ["labelme", "coco", "yolo"])
def test_converting_keeps_who_made_the_labels(to, tmp_path):
    predict(source := photos(tmp_path / "photos", "a.jpg", "blank.jpg", "checked.jpg", "stripped.jpg"))
    edit(source / "checked.json", lambda file: file["flags"].update(checked=True))
    edit(source / "stripped.json", lambda file: [each.pop("score") for each in file["shapes"]])
    edit(source / "a.json", lambda file: file["shapes"][0].update(score=1))
    labelme(source / "empty.jpg", [])
    dataset = scan(source)
    emptied = replace(dataset.records[0], name="emptied.jpg", instances=[])
    convert_dataset(replace(dataset, records=[*dataset.records, emptied]), to, tmp_path / "out")
    found = {name.rpartition("/")[2]: made for name, made in makers(tmp_path / "out").items()}
    assert found == {"a.jpg": True, "checked.jpg": False, "empty.jpg": False, "stripped.jpg": True}
    firsts = [
        next(r for r in scan(folder).records if r.name.endswith("a.jpg")) for folder in (source, tmp_path / "out")
    ]
    np.testing.assert_allclose(*([each.box for each in record.instances] for record in firsts), atol=0.01)


def test_yolos_splits_hold_no_prelabel(tmp_path):
    predict(source := photos(tmp_path / "photos", "val/a.jpg"))
    labelme(source / "train/b.jpg")
    convert_dataset(scan(source), "yolo", out := tmp_path / "out")
    assert sorted(contents(out / "labels")) == ["prelabels/a.txt", "train/b.txt"]
    assert "val" not in (out / "data.yaml").read_text()


def test_a_coco_file_with_nothing_found_holds_no_negative(tmp_path):
    predict(photos(tmp_path, "blank.jpg"), formats=["coco"])
    assert makers(tmp_path / "predictions.coco.json") == {}
