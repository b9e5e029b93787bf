import os
import subprocess
import sys
from pathlib import Path

import pytest

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import load_config, override, save_config
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.training.settings import Settings
from tests.toys import DHBC


def test_shipped_configs_resolve_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_config(DHBC)["model"]["neck"] == {"type": "BiFPN", "upsample": {"type": "CARAFE"}}


@pytest.mark.parametrize("base", ["crayfish_mm::dhbc/dhbc_n.py", DHBC])
def test_a_shipped_config_is_a_base_from_any_folder(base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(f"_base_ = {base!r}\nmodel = dict(scale='s')")
    assert load_config("mine.py") == load_config(DHBC, {"model.scale": "s"})
    Path("mine.py").write_text(f"_base_ = {base.replace('_n', '_nn')!r}")
    with pytest.raises(CrayfishError, match=f"Did you mean '{base}'"):
        load_config("mine.py")


@pytest.mark.slow
def test_the_example_in_the_docs_loads_from_a_wheel(tmp_path):
    checkout = Path(__file__).parents[1]
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", checkout]
    subprocess.run(install, check=True, capture_output=True)
    (tmp_path / "mine.py").write_text(
        (checkout / "docs" / "configs.md").read_text().split("```")[1].removeprefix("python")
    )
    program = "from crayfish_mm.config import *; print(shipped_configs(), load_config('mine.py')['model']['scale'])"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True)
    assert printed == f"{tmp_path / 'site' / 'crayfish_mm' / 'configs'} s\n"


def test_a_new_type_drops_the_old_arguments_in_any_order():
    base = {"backbone": {"type": "A", "preset": "x"}, "steps": [{"p": 1}, {"p": 2}]}
    changed = override(base, {"backbone.depth": 3, "backbone.type": "B", "steps.1.p": 0})
    assert changed == {"backbone": {"type": "B", "depth": 3}, "steps": [{"p": 1}, {"p": 0}]}
    assert override(base, {"backbone.type": "A"}) == base


def test_a_saved_config_loads_the_same(tmp_path):
    changes = {"data.root": "C:\\小龙虾\\it's", "data.read.aliases": {'螯"\n': "claw"}}
    values = Settings.of(load_config(DHBC, changes)).plain()
    save_config(tmp_path / "config.py", values)
    assert load_config(tmp_path / "config.py") == values


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"modle.scale": "s"}, "unknown key 'modle'. Did you mean 'model'"),
        ({"schedule.epocs": 3}, "config.schedule: unknown key 'epocs'. Did you mean 'epochs'"),
        ({"data.batch_size": 0}, "config.data.batch_size: .*greater than 0, not 0"),
        ({"data.img_size": 300}, "config.data.img_size: .*multiple of 32, not 300"),
        ({"model.backbone.prest": "text"}, "DHGNetV2: unknown key 'prest'. Did you mean 'preset'"),
        ({"model.backbone.preset": "tabel"}, "Did you mean 'table'"),
        ({"model.neck.upsample.type": "CARAFFE"}, "Did you mean 'CARAFE'"),
        ({"model.scale": "xl"}, "unknown scale 'xl'"),
        ({"model.num_classes": 4}, "derived"),
        ({"model.box_head.loss_cls.loss_wieght": 1}, "Did you mean 'loss_weight'"),
        ({"model.backbone.type": "os.getcwd"}, "unknown model type 'os.getcwd'"),
        ({"data.augment.99.prob": 0}, "cannot set data.augment.99.prob"),
        ({"custom_imports.imports": ["not_a_module"]}, "not_a_module"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(CrayfishError, match=message):
        settings = Settings.of(load_config(DHBC, changes))
        settings.custom_imports.load()
        build_detector(settings.model, 4)


def test_a_users_own_component(tmp_path, monkeypatch):
    (tmp_path / "my_parts.py").write_text(
        "from torch import nn\n"
        "from crayfish_mm.registry import MODELS\n"
        "@MODELS.register_module()\n"
        "class Learnt(nn.ConvTranspose2d):\n"
        "    def __init__(self, channels):\n"
        "        super().__init__(channels, channels, 2, 2)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    config = load_config(DHBC, {"custom_imports.imports": ["my_parts"], "model.neck.upsample.type": "Learnt"})
    Settings.of(config).custom_imports.load()
    assert build_detector(Settings.of(config).model, 4).neck.up5.weight.shape == (64, 64, 2, 2)
