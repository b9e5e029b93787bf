"""Exports where the training stack is absent."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ABSENT = "torch torchvision lightning torchmetrics mmengine mmcv mmdet timm matplotlib nncf onnx"
USE = """
import json, sys
from crayfish_mm import Predictor
from crayfish_mm.cli import main

model, image, out = sys.argv[1:]
assert len(Predictor(model, max_det=3, threads=1)(image).rles) == 3
formats = ["--format", "jsonl", "csv", "overlay", "coco", "labelme"]
assert main(["predict", model, image, "--max-det", "3", "--out", out, *formats]) == 0
assert main(["info", model]) == 0
assert main(["bench", model.rpartition(".")[0] + ".ckpt"]) == 2
print("BENCH")
main(["bench", model, image, "--runs", "3", "--max-det", "3", "--threads", "1", "--json"])
"""


def use(python, prelude, model, image, folder):
    (home := folder / "home").mkdir(parents=True)
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "CRAYFISH_CACHE": os.environ["CRAYFISH_CACHE"]}
    command = [python, "-c", prelude + USE, model, image, folder / "out"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder, env=environment)
    assert done.returncode == 0, done.stderr
    assert "a checkpoint needs the full install" in done.stderr
    assert len(json.loads((folder / "out/predictions.jsonl").read_text())["instances"]) == 3
    assert (folder / "out/overlays" / image.name).is_file()
    report = json.loads(done.stdout.partition("BENCH")[2])
    assert list(report["ms"]) == ["decode", "preprocess", "network", "postprocess", "masks", "total"]
    assert all(0 <= row["p50"] <= row["p95"] <= report["ms"]["total"]["p95"] for row in report["ms"].values())
    assert report["instances"] == 3 and "1 threads" in report["backend"] and 20 < report["peak_memory_mb"] < 1000
    assert list(home.iterdir()) == []  # Telemetry would keep its identifiers here.


@pytest.mark.parametrize("name", ["model.onnx", "model.xml"])
def test_with_the_training_stack_blocked(exports, toys, tmp_path, name):
    blocked = f"import sys; sys.path.insert(0, {str(ROOT)!r}); sys.modules.update(dict.fromkeys({ABSENT.split()}))"
    use(sys.executable, blocked, exports / name, toys / "000.jpg", tmp_path)


@pytest.mark.slow
def test_in_a_fresh_environment(exports, toys, tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    python = tmp_path / "env/bin/python"
    for what in (["-r", ROOT / "requirements/runtime.txt"], ["--no-deps", ROOT]):
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *what], check=True)
    for name in ("model.onnx", "model.xml"):
        use(python, "", exports / name, toys / "000.jpg", tmp_path / name)
