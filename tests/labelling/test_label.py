"""`crayfish label`, with a model of the toys."""

import json
import re
import shutil

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from crayfish_mm import CrayfishError, Predictor, label
from crayfish_mm.cli import main
from crayfish_mm.data.formats import read_dataset
from crayfish_mm.labelling.review import checking_order
from tests.toys import DHBC, as_options, move_a_point, quick, write_toys


@pytest.fixture
def photos(tmp_path):
    folder = write_toys(tmp_path / "photos", 6, seed=3, empty=(5,))
    (truth := tmp_path / "truth").mkdir()
    for file in folder.glob("*.json"):
        file.rename(truth / file.name)
    return folder


@pytest.fixture
def run(toy_run, photos):
    return lambda **options: label(photos, toy_run / "best.ckpt", **{"sam": False} | options)


def read(path):
    return json.loads(path.read_text())


def overlap(first, second):
    rles = [coco_mask.frPyObjects([np.ravel(shape["points"]).tolist()], 160, 160) for shape in (first, second)]
    return coco_mask.iou(*rles, [0]).item()


def test_prelabels_are_editable_marked_and_listed_doubtful_first(command, toy_run, photos):
    (photos / "000.jpg").rename(photos / "<b>&.jpg")
    summary = command("label", photos, "--model", toy_run / "best.ckpt", "--no-sam")
    assert (summary["labels_written"], summary["checked"], summary["to_check"][0]) == (6, 0, "005.jpg")
    for wanted in read(photos.parent / "truth/001.json")["shapes"]:
        (shape,) = (each for each in read(photos / "001.json")["shapes"] if each["label"] == wanted["label"])
        assert len(shape["points"]) <= 32
        assert overlap(shape, wanted) > 0.7
    assert all(record.model_made for record in read_dataset(photos).records)
    with open(summary["page"], encoding="utf-8") as file:  # noqa: PTH123
        page = file.read()
    listed = re.findall(r"<b>\d+\. (.*?)</b>", page)
    assert listed == [name.replace("<b>&", "&lt;b&gt;&amp;") for name in summary["to_check"]]
    assert "nothing found" in page


def test_a_second_run_renews_only_what_no_person_has_touched(run, photos):
    run()
    move_a_point(photos / "000.json")
    (photos / "001.json").write_text(json.dumps(read(photos / "001.json") | {"flags": {"checked": True}}))
    before = {file.name: file.read_bytes() for file in photos.glob("*.json")}
    assert (run()["labels_written"], run()["up_to_date"]) == (0, 4)
    summary = run(classes=["DISC"])
    assert (summary["labels_written"], summary["checked"]) == (4, 2)
    same = [name for name, content in sorted(before.items()) if (photos / name).read_bytes() == content]
    assert same == ["000.json", "001.json"]
    assert [shape["label"] for shape in read(photos / "002.json")["shapes"]] == ["DISC"]


def test_a_stopped_run_goes_on_where_it_was(run, photos, monkeypatch):
    predict, calls = Predictor.__call__, []

    def stopping(*args):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return predict(*args)

    monkeypatch.setattr(Predictor, "__call__", stopping)
    with pytest.raises(KeyboardInterrupt):
        run()
    assert len(list(photos.glob("*.json"))) == 2
    assert (run()["labels_written"], len(calls)) == (4, 7)


def test_our_own_overlays_are_not_labelled_and_a_broken_photograph_stops_nothing(toy_run, photos, capsys):
    assert main(["predict", str(toy_run / "best.ckpt"), str(photos), "--out", str(photos)]) == 0
    (photos / "broken.jpg").write_bytes(b"no image")
    assert main(["label", str(photos), "--model", str(toy_run / "best.ckpt"), "--no-sam"]) == 2
    assert "broken.jpg" in capsys.readouterr().err
    assert sorted(file.name for file in photos.rglob("[!.]*.json")) == [f"{index:03}.json" for index in range(6)]


def test_corrected_prelabels_join_the_labels_of_another_format(run, photos):
    (photos / "classes.txt").write_text("disc\nbar\n")
    (photos / "000.txt").write_text("0 0.2 0.2 0.4 0.2 0.4 0.4\n")
    assert run()["labels_written"] == 5
    for name in ("001.json", "002.json"):
        move_a_point(photos / name)
    dataset = read_dataset(photos)
    assert [record.name for record in dataset.records if not record.model_made] == ["000.jpg", "001.jpg", "002.jpg"]


def test_images_that_an_export_lists_without_shapes_are_not_taken_for_empty(run, photos):
    (photos / "classes.txt").write_text("disc\nbar\n")
    for image in photos.glob("*.jpg"):
        image.with_suffix(".txt").write_text("0 0.2 0.2 0.4 0.2 0.4 0.4\n" * (image.stem == "000"))
    with pytest.raises(CrayfishError, match=r"data\.read\.empty=skip"):
        run()
    summary = run(cfg_options={"data.read.empty": "skip"})
    assert (summary["labels_written"], len(summary["to_check"])) == (5, 5)


def test_mistakes_are_named_and_nothing_is_written(run, photos, tmp_path):
    (page := tmp_path / "mine.html").write_text("my page")
    for options, message in (({"classes": ["disk", "bar"]}, "Did you mean 'disc'"), ({"page": page}, "would be lost")):
        with pytest.raises(CrayfishError, match=message):
            run(**options)
    with pytest.raises(CrayfishError, match="not a folder"):
        label(photos / "000.jpg")
    assert not list(photos.glob("*.json"))


def test_a_box_and_a_point_become_outlines_that_no_model_replaces(hub, run, toy_run, photos):
    truth = read(photos.parent / "truth/000.json")
    disc, bar = (np.array(shape["points"]) for shape in truth["shapes"])
    shapes = [
        {"label": "disc", "shape_type": "point", "points": [disc.mean(axis=0).tolist()], "description": "mine"},
        {"label": "bar", "shape_type": "rectangle", "points": [bar.max(axis=0).tolist(), bar.min(axis=0).tolist()]},
    ]
    for file in sorted(photos.glob("*.jpg"))[1:]:
        file.unlink()
    shutil.copy(photos / "000.jpg", photos / "final.jpg")
    (photos / "000.json").write_text(drawn := json.dumps(truth | {"shapes": shapes}))
    final = json.dumps(truth | {"shapes": shapes[1:], "imagePath": "final.jpg", "flags": {"checked": True}})
    (photos / "final.json").write_text(final)

    assert run(sam=True)["outlined"] == 1
    outlined = read(photos / "000.json")
    assert min(map(overlap, outlined["shapes"], truth["shapes"])) > 0.85
    assert outlined["shapes"][0]["description"] == "mine"
    assert ((photos / "000.json.bak").read_text(), (photos / "final.json").read_text()) == (drawn, final)
    assert [(record.model_made, record.prompted) for record in read_dataset(photos).records] == [
        (True, True),
        (False, False),
    ]
    assert run(sam=True)["to_check"] == ["000.jpg"]
    assert main(["predict", str(toy_run / "best.ckpt"), str(photos), "--format", "labelme", "--out", str(photos)]) == 0
    assert read(photos / "000.json") == outlined
    (photos / "final.json").unlink()
    assert main(["train", DHBC, *as_options(quick(photos, photos.parent / "from_boxes", epochs=1))]) == 0
    assert read(photos.parent / "from_boxes/metrics.json")["split"] is None


def test_the_order_prefers_doubt_and_then_what_is_unlike_the_ones_before():
    red, blue, green = np.eye(3)
    doubts, looks = [0.9, 0.8, 0.3, 0.2], [red, red, blue, green]
    assert checking_order(doubts, looks) == [0, 2, 3, 1]
    assert checking_order(doubts, looks, checked=[red]) == [2, 3, 0, 1]
