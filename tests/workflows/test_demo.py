"""The README's first command."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from crayfish_mm import Predictor
from crayfish_mm.data.sample.scenes import draw_scene


@pytest.mark.slow
def test_make_demo_trains_offline_and_its_model_measures_unseen_animals(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    # `--assume-old` leaves the install as it is.
    command = ["make", "--assume-old=install", "demo", f"BIN={Path(sys.executable).parent}", f"WORK_DIR={tmp_path}"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "metrics.json").read_text())["segm_mAP"] > 0.75
    assert len(list(tmp_path.glob("overlays/*.jpg"))) == 12
    predictor, scenes = Predictor(tmp_path / "best.ckpt"), [draw_scene(77, index) for index in range(10)]
    measured = [animal for scene in scenes for animal in predictor(scene.pixels).animals if animal.length]
    assert 0.9 <= len(measured) / sum(len(scene.animals) for scene in scenes) <= 1
