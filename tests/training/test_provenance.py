"""A model is never scored on what it learnt, and never goes on from labels that have changed."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from crayfish_mm.cli import main
from crayfish_mm.data.fingerprints import fingerprint, look_alikes
from crayfish_mm.data.formats import read_dataset
from crayfish_mm.data.sample import write_sample
from crayfish_mm.experiments.sweep.plan import plan
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.training.provenance import recognise
from tests.toys import DHBC, as_options, move_a_point, quick, write_toys


def split_of(run):
    saved = json.loads((run / "split.json").read_text())
    return {name: split for split in ("train", "val", "test") for name in saved[split]}


def copy_as(source, out, names, change=lambda image: image, move=lambda x, y: (x, y), suffix=".jpg", **saving):
    """Save the images again under other names, with their labels. Returns each new name's old one."""
    out.mkdir(exist_ok=True)
    renamed = {}
    for number, name in enumerate(reversed(names)):
        picture, new = change(Image.open(source / name)), f"copy{number}{suffix}"
        picture.save(out / new, **saving)
        labels = json.loads((source / name).with_suffix(".json").read_text())
        for shape in labels["shapes"]:
            shape["points"] = [move(*point) for point in shape["points"]]
        labels |= {"imagePath": new, "imageWidth": picture.width, "imageHeight": picture.height}
        (out / new).with_suffix(".json").write_text(json.dumps(labels))
        renamed[new] = name
    return renamed


CHANGES = {
    "saved again": dict(quality=25),
    "with a comment": dict(quality="keep", comment=b"day 3"),
    "as PNG": dict(suffix=".png"),
    "enlarged": dict(change=lambda image: image.resize((2 * image.width, 2 * image.height))),
    "mirrored": dict(change=lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)),
    "turned": dict(change=lambda image: image.transpose(Image.Transpose.ROTATE_90)),
    "darker": dict(change=lambda image: ImageEnhance.Brightness(image).enhance(0.7)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_images_keep_their_split_under_any_name(toys, toy_run, tmp_path, change):
    splits = split_of(toy_run)
    renamed = copy_as(toys, tmp_path / "copy", list(splits), **CHANGES[change])
    write_toys(tmp_path / "copy" / "new", 10, seed=9)
    matches = recognise(read_dataset(tmp_path / "copy"), Checkpoint.read(toy_run / "best.ckpt").card)
    assert {name: match.split for name, match in matches.items()} == {new: splits[old] for new, old in renamed.items()}


def test_other_animals_on_one_table_are_told_apart(tmp_path):
    """Only a seedling-thin mark, a hundredth of the picture, differs."""
    table = np.tile(np.linspace(40, 220, 640).astype(np.uint8), (480, 1))
    for place in range(5):
        pixels = table.copy()
        pixels[100:400, 150 + 60 * place : 160 + 60 * place] = 20
        Image.fromarray(pixels).save(tmp_path / f"{place}.jpg")
        (tmp_path / f"{place}.json").write_text(json.dumps({"shapes": [], "imagePath": f"{place}.jpg"}))
    images = [fingerprint(record) for record in read_dataset(write_toys(tmp_path / "more", 9).parent).records]
    assert [{index for _, index in found} for found in look_alikes(images, images)] == [{i} for i in range(14)]


@pytest.mark.parametrize("to", ["coco", "yolo", "labelme"])
def test_a_converted_folder_scores_as_the_original(toys, toy_run, tmp_path, command, to):
    command("data", "convert", toys, "--to", to, "--out", tmp_path / to)
    own, converted = (command("test", toy_run / "best.ckpt", "--data", each) for each in (toys, tmp_path / to))
    assert (converted["split"], converted["images"]) == ("test", own["images"])
    assert converted["bbox_mAP"] == pytest.approx(own["bbox_mAP"], abs=0.02)


def test_new_photographs_are_scored_without_the_learnt_ones_among_them(toys, toy_run, tmp_path, command, capsys):
    learnt = [name for name, split in split_of(toy_run).items() if split == "train"]
    copy_as(toys, tmp_path / "mixed", learnt, quality=60)
    assert main(["test", str(toy_run / "best.ckpt"), "--data", str(tmp_path / "mixed")]) == 2
    assert f"has learnt {len(learnt)} of them" in capsys.readouterr().err
    write_toys(tmp_path / "mixed" / "new", 6, seed=9)
    metrics = command("test", toy_run / "best.ckpt", "--data", tmp_path / "mixed")
    assert (metrics["split"], metrics["images"]) == ("all", 6)
    assert f"trained or tuned on {len(learnt)} of the images" in metrics["warnings"][-1]


def test_cropped_copies_are_found_while_the_originals_are_there(tmp_path, command):
    photos = write_sample(tmp_path / "photos", 6, 0, False)
    changes = quick(photos, tmp_path / "run", epochs=1) | {"data.split.find_copies": True}
    command("train", DHBC, *as_options(changes))
    learnt = [name for name, split in split_of(tmp_path / "run").items() if split == "train"]
    crop = dict(
        change=lambda image: image.crop((30, 20, image.width, image.height)), move=lambda x, y: (x - 30, y - 20)
    )
    renamed = copy_as(photos, tmp_path / "other", learnt, **crop)
    write_sample(tmp_path / "other" / "new", 3, 77, False)
    matches = recognise(read_dataset(tmp_path / "other"), Checkpoint.read(tmp_path / "run" / "best.ckpt").card)
    assert {name: match.split for name, match in matches.items()} == dict.fromkeys(renamed, "train")


def test_fine_tuning_scores_a_new_class_and_nothing_that_was_learnt(toys, toy_run, tmp_path, command, capsys):
    splits = split_of(toy_run)
    renamed = copy_as(toys, tmp_path / "grown", list(splits), quality=70)
    write_toys(tmp_path / "grown" / "later", 10, seed=5, names=("egg", "bar"))
    options = as_options(quick(tmp_path / "grown", tmp_path / "run", epochs=1))
    metrics = command("train", DHBC, "--load-from", toy_run / "best.ckpt", *options)
    after = split_of(tmp_path / "run")
    assert all(after[new] == splits[old] for new, old in renamed.items())
    assert metrics["per_class"]["egg"]["instances"] == 2


def test_a_fine_tuned_model_remembers_what_its_starting_weights_learnt(toys, toy_run, tmp_path, command):
    options = as_options(quick(write_toys(tmp_path / "other", 6, seed=5), tmp_path / "run", epochs=1))
    command("train", DHBC, "--load-from", toy_run / "best.ckpt", *options)
    unlearnt = sum(split != "train" for split in split_of(toy_run).values())
    assert command("test", tmp_path / "run" / "best.ckpt", "--data", toys)["images"] == unlearnt


def test_a_resume_notices_edited_labels_but_not_a_plain_save(tmp_path, command, capsys):
    toys = write_toys(tmp_path / "toys", 8)
    arguments = ["train", DHBC, "--resume", *as_options(quick(toys, tmp_path / "run", epochs=1))]
    assert "learnt next to nothing" in command(*arguments)["warnings"][0]
    file = (toys / next(iter(split_of(tmp_path / "run")))).with_suffix(".json")
    labels = json.loads(file.read_text())
    file.write_text(json.dumps(labels | {"shapes": labels["shapes"][::-1], "version": "5.5.0"}, indent=2))
    command(*arguments)
    move_a_point(file)
    assert main(arguments) == 2
    assert f"the labels of {file.stem}.jpg have been edited" in capsys.readouterr().err


def test_a_sweep_and_its_report_never_mix_runs_from_before_and_after_an_edit(tmp_path, command, capsys):
    toys, folder = write_toys(tmp_path / "toys", 8), tmp_path / "sweep"
    options = {key: value for key, value in quick(toys, "", epochs=1).items() if key != "work_dir"}
    (tmp_path / "sweep.py").write_text(f"variants = dict(a=dict(config={DHBC!r}))\noptions = {options}")
    first, second = plan(str(tmp_path / "sweep.py"), {"seeds": [0, 1]}, folder).runs
    command("train", first.folder / "config.py")
    move_a_point((toys / next(iter(split_of(first.folder)))).with_suffix(".json"))
    assert main(["sweep", str(tmp_path / "sweep.py"), "--work-dir", str(folder), "--seeds", "0", "1"]) == 2
    assert "have been edited" in capsys.readouterr().err

    command("train", second.folder / "config.py")  # as a cluster would, with the task already in its queue
    report = command("report", folder)
    assert [[each["n"] for each in group["variants"]] for group in report["groups"]] == [[1], [1]]
    assert sum("learnt next to nothing" in each for each in report["warnings"]) == 2
    assert sum("have been edited" in each for each in report["warnings"]) == 1


def test_prelabels_are_never_scored(toys, toy_run, tmp_path, command, capsys):
    photos = write_toys(tmp_path / "photos", 6, seed=9)
    shutil.move(photos / "000.json", tmp_path)
    for file in photos.glob("*.json"):
        file.unlink()
    command("predict", toy_run / "best.ckpt", photos, "--format", "labelme", "--out", photos)
    assert main(["test", str(toy_run / "best.ckpt"), "--data", str(photos)]) == 2
    assert "6 have a model's pre-labels" in capsys.readouterr().err
    shutil.move(tmp_path / "000.json", photos / "000.json")
    metrics = command("test", toy_run / "best.ckpt", "--data", photos)
    assert metrics["images"] == 1
    assert "written by a model" in metrics["warnings"][0]
