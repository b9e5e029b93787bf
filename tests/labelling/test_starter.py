"""The shipped starter, on drawings that it has not seen and on real photographs."""

import csv
import json

import numpy as np
import pytest
import torch
from PIL import Image

from crayfish_mm import CrayfishError, Predictor, label
from crayfish_mm.cli import main
from crayfish_mm.data.formats import read_dataset
from crayfish_mm.data.sample.scenes import draw_scene
from crayfish_mm.training.starter import STARTER_CLASSES, starter_file

SCENE = next(scene for index in range(20) if len((scene := draw_scene(900, index)).animals) == 2)


@pytest.fixture(scope="module")
def starter(hub):
    return Predictor("starter")


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    Image.fromarray(SCENE.pixels).save(folder / "a.png")
    return folder


def true_lengths():
    return sorted(np.abs(np.diff(animal.spine)).sum() for animal in SCENE.animals)


def test_its_file_is_small_and_holds_no_published_weights_and_no_paths():
    assert starter_file().stat().st_size <= 5_000_000
    stored = torch.load(starter_file(), weights_only=True)
    assert tuple(stored["crayfish"]["classes"]) == STARTER_CLASSES
    assert not [name for name in stored["state_dict"] if ".vit." in name]
    assert "/" not in json.dumps(stored["crayfish"])


def test_the_command_measures_each_animal(hub, photos, tmp_path):
    assert main(["predict", "starter", str(photos), "--out", str(tmp_path / "out")]) == 0
    rows = list(csv.DictReader((tmp_path / "out/animals.csv").read_text("utf-8-sig").splitlines()))
    assert sorted(float(row["length"]) for row in rows) == pytest.approx(true_lengths(), rel=0.05)


def test_small_and_turned_animals_in_a_large_photograph_keep_their_length(starter):
    large = np.pad(np.rot90(SCENE.pixels), [(900, 150), (200, 500), (0, 0)], constant_values=180)
    assert sorted(animal.length for animal in starter(large).animals) == pytest.approx(true_lengths(), rel=0.06)


def test_real_crayfish_face_the_right_way_and_a_car_is_no_animal(starter, real_data):
    for name in ("image_0002.jpg", "image_0007.jpg", "image_0036.jpg"):
        (animal,) = starter(real_data / "crayfish/photos" / name).animals
        assert animal.axis[0][0] > animal.axis[-1][0]
        assert (animal.doubts, animal.missing_claws) == ((), 0)
    assert not starter(min((real_data / "carparts/JPEGImages").iterdir())).animals


def test_prelabels_group_each_animals_parts_and_read_back_as_single_legs(hub, photos, starter):
    assert label(photos)["model"] == "starter"
    shapes = json.loads((photos / "a.json").read_text())["shapes"]
    trunks = sorted(shape["group_id"] for shape in shapes if shape["label"] == "abdomen")
    assert set(trunks) == set(range(1, len(SCENE.animals) + 1))
    (record,) = read_dataset(photos).records
    assert sorted(each.label for each in record.instances) == sorted(starter(photos / "a.png").labels)
    assert {each.animal for each in record.instances} - {None} == set(trunks)

    label(photos, classes=["小龙虾"], sam=False)
    assert read_dataset(photos).count() == {"小龙虾": len(SCENE.animals)}


def test_offline_it_says_where_to_put_the_backbone_and_then_finds_it(hub, tmp_path, monkeypatch):
    def offline(*_):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", offline)
    monkeypatch.setenv("CRAYFISH_WEIGHTS", str(tmp_path))
    with pytest.raises(CrayfishError, match=r"FOLDER/vit_small_patch14_dinov2\.lvd142m/model\.safetensors"):
        Predictor("starter")
    (tmp_path / "vit_small_patch14_dinov2.lvd142m").mkdir()
    (tmp_path / "vit_small_patch14_dinov2.lvd142m/model.safetensors").symlink_to(hub[0])
    assert len(Predictor("starter")(SCENE.pixels).animals) == len(SCENE.animals)


@pytest.mark.slow
def test_it_exports_and_teaches(hub, command, photos, tmp_path):
    command("export", "starter", "--out", tmp_path / "starter.onnx")
    lengths = [animal.length for animal in Predictor(tmp_path / "starter.onnx")(SCENE.pixels).animals if animal.length]
    assert sorted(lengths) == pytest.approx(true_lengths(), rel=0.06)
    options = ["--teacher", "starter", "--epochs", "1", "--img-size", "64", "--work-dir", tmp_path / "run"]
    assert command("train", "configs/dhbc/dhbc_fast_demo.py", "--data", photos, *options)["split"] is None
