"""`predict` and `test` for a sexing model, whose network is replaced by one that answers from a table."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from crayfish_mm import Predictor
from crayfish_mm.config import load_config
from crayfish_mm.data.formats import read_dataset
from crayfish_mm.inference.sex_threshold import choose_sex_threshold
from crayfish_mm.inference.torch_backend import TorchBackend
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.training.settings import Settings
from tests.toys import DHBC

CLASSES = ["cray", "female", "male"]
BODY, GONAD = [10, 10, 90, 60], [46, 31, 54, 39]
# By an image's grey level: its name, true sex, and the network's scores for a female and a male gonad.
VIEWS = {
    0: ("=A1_side", "female", 0.0, 0.0),
    50: ("=A1_below", "female", 0.9, 0.05),
    100: ("B2_below", "male", 0.1, 0.8),
    150: ("C3_below", "male", 0.7, 0.45),
    200: ("D4_below", "male", 0.8, 0.0),
}


@pytest.fixture
def model(toy_run, tmp_path, monkeypatch):
    def answer(self, pixels):
        *_, female, male = VIEWS[pixels[0, 0, 0]]
        return {"boxes": np.float32([BODY, GONAD]), "scores": np.float32([[0.95, 0, 0], [0, female, male]])}

    monkeypatch.setattr(TorchBackend, "__call__", answer)
    (tmp_path / "photos").mkdir()
    for level, (name, sex, *_) in VIEWS.items():
        Image.new("RGB", (96, 64), (level,) * 3).save(tmp_path / "photos" / f"{name}.png")
        shapes = [
            {"label": n, "points": [b[:2], b[2:]], "shape_type": "rectangle"} for n, b in (("cray", BODY), (sex, GONAD))
        ]
        labels = {"shapes": shapes, "imagePath": f"{name}.png", "imageData": None}
        (tmp_path / "photos" / f"{name}.json").write_text(json.dumps(labels))
    config = Settings.of(load_config(DHBC, {"model.mask_head": None, "data.root": "gone", "data.img_size": 96})).plain()
    card = replace(
        Checkpoint.read(toy_run / "best.ckpt").card,
        classes=CLASSES,
        threshold=0.5,
        run_id="sex",
        config=config,
        decoder="boxes",
    )
    Checkpoint(tmp_path / "sex.ckpt", card, build_detector(config["model"], 3).state_dict()).write()
    return tmp_path / "sex.ckpt"


def rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return [(row["animal"], row["sex"], row["reason"]) for row in csv.DictReader(file)]


def test_a_row_per_animal_and_the_ratio(model, tmp_path, command):
    ratio = command("predict", model, tmp_path / "photos", "--out", tmp_path / "out")["sex_ratio"]
    assert (ratio["female"], ratio["male"], ratio["undetermined"]) == (2, 1, 2)
    assert ratio == json.loads((tmp_path / "out" / "sex_ratio.json").read_text())
    assert rows(tmp_path / "out" / "animals.csv")[:2] == [
        ("'=A1_below.png#1", "female", ""),
        ("'=A1_side.png#1", "undetermined", "no gonad"),
    ]
    assert len((tmp_path / "out" / "animals.jsonl").read_text().splitlines()) == 5
    assert len(list(tmp_path.glob("out/overlays/*.jpg"))) == 5


def test_views_of_one_animal_give_one_row(model, tmp_path, command):
    command("predict", model, tmp_path / "photos", "--out", tmp_path / "out", "--views", "(.+)_", "--format", "csv")
    assert rows(tmp_path / "out" / "animals.csv") == [
        ("'=A1", "female", ""),
        ("B2", "male", ""),
        ("C3", "undetermined", "conflicting evidence"),
        ("D4", "female", ""),
    ]


def test_conf_cannot_hide_a_conflict(model, tmp_path):
    result = Predictor(model, conf=0.6)(tmp_path / "photos" / "C3_below.png")
    assert (result.labels, [animal.sex for animal in result.animals]) == (["cray", "female"], ["undetermined"])


def test_test_scores_the_answers(model, tmp_path, command):
    metrics = command("test", model, "--data", tmp_path / "photos")
    assert (metrics["sex_accuracy"], metrics["sex_undetermined"]) == pytest.approx((2 / 3, 2 / 5))
    assert metrics["sex_confusion"]["male"] == {"female": 1, "male": 1, "undetermined": 1, "missed": 0}


def test_a_model_that_answers_whatever_it_sees_gets_a_threshold_above_its_answers(model, tmp_path):
    val = [each for each in read_dataset(tmp_path / "photos").records if each.name.startswith(("B2", "D4"))]
    assert choose_sex_threshold(Predictor(model), val) == pytest.approx(0.8)
