"""Files of format version 1 still open. The release that wrote them is taken from the git history, and run."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from PIL import Image

from crayfish_mm import Predictor
from tests.streams import write_video
from tests.toys import DHBC, as_options, quick, write_toys

COMMIT = "b433a9f"
SCRIPT = """
import json, sys
from lightning import Callback
from crayfish_mm import Predictor
from crayfish_mm.cli import main
from crayfish_mm.config import load_config
from crayfish_mm.experiments.sweep.plan import plan
from crayfish_mm.experiments.train import train

class Stop(Callback):
    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == 1:
            raise InterruptedError

first, second = plan("sweep.py", {}, None).runs
assert main(["train", str(first.folder / "config.py")]) == 0
try:
    train(load_config(second.folder / "config.py"), "", callbacks=[Stop()])
except InterruptedError:
    pass
best = str(first.folder / "best.ckpt")
assert main(["export", best, "--out", "old.onnx"]) == main(["test", best, "--out", "scores"]) == 0
assert main(["report", "work_dirs/sweep"]) == 0
boxes = [Predictor(each, 0, 5, precision="float32")("toys/000.jpg").boxes.tolist() for each in (best, "old.onnx")]
exact = ["--precision", "float32"]
assert main(["predict", best, "toys", "--out", "predicted", "--conf", "0", "--max-det", "5", *exact]) == 0
json.dump(boxes, open("boxes.json", "w"))
"""


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """A folder with data, a sweep that was stopped in its second run, an export, scores and a report."""
    folder, checkout = tmp_path_factory.mktemp("version_1"), Path(__file__).parents[1]
    archive = subprocess.run(["git", "archive", COMMIT], cwd=checkout, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the git history, with commit {COMMIT}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder / "release", filter="data")
    options = quick(write_toys(folder / "toys", 20), "")
    del options["work_dir"]
    (folder / "sweep.py").write_text(f"variants = dict(a=dict(config={DHBC!r}))\nseeds = [0, 1]\noptions = {options}")
    environment = os.environ | {"PYTHONPATH": str(folder / "release")}
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert b'"format_version": 1' in (folder / "old.onnx").read_bytes()
    return folder


def best(old):
    return old / "work_dirs" / "sweep" / "a" / "seed0" / "best.ckpt"


def test_models_predict_and_score_as_they_did(old, command):
    boxes, scores = (json.loads((old / name).read_text()) for name in ("boxes.json", "scores/metrics.json"))
    for model, expected in zip((best(old), old / "old.onnx"), boxes, strict=True):
        found = Predictor(model, conf=0, max_det=5, precision="float32")(old / "toys" / "000.jpg")
        assert found.boxes.tolist() == [pytest.approx(box, abs=0.1) for box in expected]
        assert command("test", model)["images"] == scores["images"] == 2
    assert command("test", best(old), "--out", old / "scores")["bbox_mAP"] == scores["bbox_mAP"]
    assert json.loads((old / "scores" / "earlier" / "1" / "metrics.json").read_text()) == scores


def test_predict_writes_the_same_instances_and_replaces_the_old_results(old, command, monkeypatch):
    monkeypatch.chdir(old)
    before = (old / "predicted" / "predictions.jsonl").read_text()
    command("predict", best(old), "toys", "--out", "predicted", "--conf", 0, "--max-det", 5, "--precision", "float32")
    assert (old / "predicted" / "earlier" / "1" / "predictions.jsonl").read_text() == before
    after = (old / "predicted" / "predictions.jsonl").read_text()
    for then, now in zip(*(map(json.loads, text.splitlines()) for text in (before, after)), strict=True):
        assert [(each["label"], each["mask"]) for each in now["instances"]] == [
            (each["label"], each["mask"]) for each in then["instances"]
        ]
        assert len(now["instances"]) == 5


@pytest.mark.parametrize("page", ["README.md", "docs/prediction.md", "docs/stream.md"])
def test_the_python_in_its_docs_still_runs(old, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("work_dirs/dhbc_fast", "belt"):
        Path(folder).mkdir(parents=True)
    for name in ("best.ckpt", "work_dirs/dhbc_fast/best.ckpt"):
        shutil.copy(best(old), name)
    shutil.copy(old / "toys" / "000.jpg", "photo.jpg")
    write_video(Path("belt/conveyor.mp4"), [10, 20, 30])
    (program,) = re.findall(r"```python\n(.*?)```", (old / "release" / page).read_text(), re.DOTALL)
    exec(program, names := {})
    assert names["totals"]["frames"] == 3 if "stream" in page else names["result"].width == 160


def test_their_images_are_recognised_by_content_and_a_new_export_names_none(old, tmp_path, command):
    again = shutil.copytree(old / "toys", tmp_path / "again")
    for file in again.glob("*.jpg"):
        Image.open(file).save(file, quality=60)
    command("export", best(old), "--out", tmp_path / "new.onnx")
    assert not any(secret.encode() in (tmp_path / "new.onnx").read_bytes() for secret in (str(old), ".jpg"))
    for model in (best(old), old / "old.onnx", tmp_path / "new.onnx"):
        assert command("test", model, "--data", again)["images"] == 2
    command("train", DHBC, "--load-from", best(old), *as_options(quick(again, tmp_path / "run", epochs=1)))
    assert (tmp_path / "run" / "split.json").read_text() == best(old).with_name("split.json").read_text()


def test_a_sweep_goes_on_and_reports_its_old_and_new_runs_together(old, command):
    folder = old / "work_dirs" / "sweep"
    split = (folder / "split.json").read_text()
    command("train", folder / "a" / "seed1" / "config.py", "--resume")
    assert command("sweep", old / "sweep.py", "--work-dir", folder)["started"] == 0
    (group,) = json.loads((folder / "report" / "report.json").read_text())["groups"]
    assert (group["variants"][0]["n"], (folder / "split.json").read_text()) == (2, split)
