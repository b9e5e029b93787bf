"""The example in docs/extending.md, as a user would run it."""

import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import load_config, shipped_configs
from crayfish_mm.training.settings import CustomImports
from tests.toys import DHBC, as_options, quick, write_toys

PAGE = Path(__file__).parents[1] / "docs" / "extending.md"


@pytest.fixture(autouse=True)
def _own_path(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)


def test_the_example_trains_and_its_checkpoint_works_elsewhere(tmp_path, command):
    files = dict(re.findall(r"Save this[^`]*`(\w+\.py)`.*?```python\n(.*?)```", PAGE.read_text(), re.DOTALL))
    assert sum(len(code.splitlines()) for code in files.values()) < 20
    (mine := tmp_path / "mine").mkdir()
    (mine / "configs").symlink_to(shipped_configs())
    for name, code in files.items():
        (mine / name).write_text(code)
    toys = write_toys(tmp_path / "toys", 8)
    trained = command("train", "mine/my_config.py", *as_options(quick(toys, tmp_path / "run", epochs=1)))

    # A process of its own, which has never seen the module.
    calls = [["predict", "../run/best.ckpt", "000.jpg", "--out", "../out", "--format", "jsonl"]]
    calls.append(["test", "../run/best.ckpt", "--split", "val", "--json"])
    script = f"from crayfish_mm.cli import main\nraise SystemExit(max(map(main, {calls})))"
    done = subprocess.run([sys.executable, "-c", script], cwd=toys, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout[done.stdout.index("{\n") :])["segm_mAP"] == trained["segm_mAP"]
    assert json.loads((tmp_path / "out" / "predictions.jsonl").read_text())["width"] == 160


def test_the_current_folder_is_searched_but_no_archive(tmp_path):
    (tmp_path / "part_here.py").write_text("")
    assert load_config(DHBC, {"custom_imports.imports": ["part_here"]})["custom_imports"]["folder"] == str(tmp_path)
    CustomImports(imports=["part_here"], folder="/moved/away").load()
    assert sys.modules.pop("part_here").__file__ == str(tmp_path / "part_here.py")
    with zipfile.ZipFile("model.ckpt", "w") as archive:
        archive.writestr("part_inside.py", "")
    with pytest.raises(CrayfishError, match="No module named 'part_inside'"):
        CustomImports(imports=["part_inside"], folder="model.ckpt").load()
