import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from crayfish_mm.cli import main
from tests.referee import coco_scores
from tests.toys import DHBC, write_toys

ROOT = Path(__file__).parents[2]


def test_train_learns_and_fills_the_work_directory(toy_run):
    metrics = json.loads((toy_run / "metrics.json").read_text())
    assert metrics["segm_mAP_50"] > 0.8
    assert metrics["segm_mAP"] > 0.4
    files = {
        "best.ckpt",
        "last.ckpt",
        "config.py",
        "split.json",
        "log.csv",
        "curves.png",
        "pr_curves.png",
        "confusion.png",
    }
    assert files <= {path.name for path in toy_run.iterdir()}
    assert len(list(toy_run.glob("overlays/*.jpg"))) == metrics["images"] == 8
    assert list(toy_run.glob("tensorboard/events*"))


def test_test_repeats_the_runs_scores_wherever_the_files_move(toys, toy_run, tmp_path, command):
    model, moved = shutil.copy(toy_run / "best.ckpt", tmp_path), shutil.copytree(toys, tmp_path / "outer" / "moved")
    write_toys(moved / "later", 6, seed=9)
    stored = json.loads((toy_run / "metrics.json").read_text())
    for arguments in ([model], [DHBC, model, "--data", moved.parent]):
        scored = command("test", *arguments, "--split", "val")
        assert len(scored.pop("warnings")) == (moved.parent in arguments)  # The later images are left out.
        assert scored == {key: stored[key] for key in scored}
    on_test = command("test", model, "--out", tmp_path / "report")
    assert (on_test["split"], on_test["images"], on_test["threshold"]) == ("test", 4, stored["threshold"])
    assert json.loads((tmp_path / "report" / "metrics.json").read_text()) == on_test


def test_scores_equal_pycocotools_on_the_predictions_written(toy_run, tmp_path, command):
    model, unseen = toy_run / "best.ckpt", write_toys(tmp_path / "unseen", 9, seed=4, empty=[2])
    scored = command("test", model, "--data", unseen)
    assert (scored["split"], scored["images"]) == ("all", 9)
    assert main(["data", "convert", str(unseen), "--to", "coco", "--out", str(tmp_path / "coco")]) == 0
    labels = tmp_path / "coco" / "annotations" / "all.json"
    command("predict", model, labels, "--conf", 0.001, "--max-det", 200, "--format", "coco", "--out", tmp_path / "out")
    results = json.loads((tmp_path / "out" / "predictions.coco.json").read_text())["annotations"]
    for kind in ("bbox", "segm"):
        overall, at_50, _ = coco_scores(json.loads(labels.read_text()), results, kind)
        assert (scored[f"{kind}_mAP"], scored[f"{kind}_mAP_50"]) == pytest.approx((overall, at_50), abs=1e-3)


def test_predict_writes_every_format_and_loses_nothing(toys, toy_run, tmp_path, command):
    photos = tmp_path / "小龙虾"
    photos.mkdir()
    for name in ("=a.jpg", "=a.png", "b.JPG"):
        Image.open(toys / "000.jpg").save(photos / name)
    (photos / "b.json").write_text("mine")
    arguments = [
        "predict",
        toy_run / "best.ckpt",
        photos,
        "--out",
        photos,
        "--format",
        "jsonl",
        "csv",
        "overlay",
        "labelme",
    ]
    summary = command(*arguments)
    assert (summary["images"], summary["instances"], summary["labels_kept"]) == (3, {"bar": 3, "disc": 3}, 1)
    assert command(*arguments)["images"] == 3
    assert (photos / "b.json").read_text() == "mine"
    assert len(list(photos.glob("overlays/*"))) == 3
    line = json.loads((photos / "predictions.jsonl").read_text().splitlines()[0])
    assert (Path(line["image"]).name, line["width"], line["height"]) == ("=a.jpg", 160, 120)
    assert [each["mask"]["size"] for each in line["instances"]] == [[120, 160]] * 2
    with (photos / "predictions.csv").open(encoding="utf-8-sig") as file:
        assert [float(row["score"]) for row in csv.DictReader(file)][:2] == [
            each["score"] for each in line["instances"]
        ]
    (photos / "b.json").unlink()
    assert command("data", "check", photos)["instances"] == {"bar": 2, "disc": 2}


def test_a_broken_image_is_named_and_the_rest_are_written(toys, toy_run, tmp_path, capsys):
    (tmp_path / "cut.jpg").write_bytes((toys / "000.jpg").read_bytes()[:900])
    sources = [tmp_path / "cut.jpg", toys / "001.jpg"]
    assert main(list(map(str, ["predict", toy_run / "best.ckpt", *sources, "--out", tmp_path]))) == 2
    assert "cut.jpg" in capsys.readouterr().err
    assert len((tmp_path / "predictions.jsonl").read_text().splitlines()) == 1


def test_info(toy_run, command):
    assert command("info", DHBC, "--num-classes", 4)["params"] == 1_988_938
    stored = command("info", toy_run / "best.ckpt")
    assert (stored["classes"], stored["img_size"]) == (["bar", "disc"], 96)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (f"train {DHBC} --data nowhere", "nowhere: no such file or folder"),
        (f"train {DHBC}", "--data"),
        ("train configs/dhbc/dhbc_m.py", "Did you mean 'configs/dhbc/dhbc_n.py'"),
        (f"train {DHBC} --epoch 3", "Did you mean '--epochs'"),
        (f"train {DHBC} --data toys --cfg-options schedule.epoch=3", "Did you mean 'epochs'"),
        (f"train {DHBC} --data toys --cfg-options optimizer.rl=3", "unknown key 'rl'"),
        (f"train {DHBC} --data toys --cfg-options sexing.animal=dsic", "no class"),
        (f"train {DHBC} --data toys --devices 3 --batch-size 8", "among 3 devices"),
        (f"train {DHBC} --data broken", "003.jpg"),
        (f"train {DHBC} --data toys --load-from toys/000.jpg", "not a crayfish_mm checkpoint"),
        ("test toys/000.jpg", "not a crayfish_mm checkpoint"),
        ("test run/best.ckpt --data renamed", "Did you mean 'disc'"),
        ("test configs/yolo/yolo11n_seg.py run/best.ckpt", "do not fit"),
        ("predict run toys", "best.ckpt?"),
        ("predict run/best.ckpt nothing.jpg", "nothing.jpg: no such file"),
        ("predict run/best.ckpt toys --conf 25", "from 0 to 1"),
        ("predict run/best.ckpt toys --views (.", "not a regular expression"),
    ],
)
def test_mistakes_get_a_short_message(arguments, cause, toys, toy_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("toys").symlink_to(toys)
    Path("run").symlink_to(toy_run)
    write_toys(Path("renamed"), 3, names=("disk", "bar"))
    (write_toys(Path("broken"), 6) / "003.jpg").write_bytes(b"\xff\xd8 not really")
    try:
        status = main(arguments.split())
    except SystemExit as stop:
        status = stop.code
    message = capsys.readouterr().err
    assert status == 2
    assert cause in message
    assert len(message) < 600


def test_help_imports_nothing_heavy():
    script = "import sys, crayfish_mm.cli as c; c._parse(['info', 'x']); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "numpy", "cv2", "mmengine", "pydantic"} & set(modules)


@pytest.mark.parametrize(
    "verb", ["train", "test", "predict", "stream", "info", "demo", "data", "sweep", "report", "heatmap"]
)
def test_tools_are_twins(verb):
    done = subprocess.run([sys.executable, ROOT / "tools" / f"{verb}.py", "--help"], capture_output=True, text=True)
    assert done.stdout.startswith(f"usage: crayfish {verb}")


@pytest.mark.parametrize("arguments", ["stream m.xml 0 --source={}", "stream m.xml 0 --timeout {}", "info {}"])
def test_a_misplaced_address_keeps_its_password(arguments, capsys):
    with pytest.raises(SystemExit) as stop:
        sys.exit(main(arguments.format("rtsp://admin:hunter2@127.0.0.1/live").split()))
    message = capsys.readouterr().err
    assert stop.value.code == 2
    assert "rtsp://..." in message
    assert "hunter2" not in message


def test_predicting_twice_into_the_default_folder_loses_nothing(toy_run, toys, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    for name in ("000.jpg", "001.jpg", "002.jpg"):
        summary = command("predict", toy_run / "best.ckpt", toys / name)
    assert summary["earlier"] == "predictions/earlier/2"
    for folder, name in (("earlier/1", "000.jpg"), ("earlier/2", "001.jpg"), (".", "002.jpg")):
        assert json.loads((tmp_path / "predictions" / folder / "predictions.jsonl").read_text())["image"].endswith(name)
        assert [path.name for path in (tmp_path / "predictions" / folder / "overlays").iterdir()] == [name]
    assert main(["predict", str(toy_run / "best.ckpt"), "."]) == 2  # It holds overlays, and no photograph.
    assert (tmp_path / "predictions/predictions.jsonl").exists()
