"""A model file says nothing of its maker's folders, runs no code unasked, and replaces no file of the user's."""

import json
import shutil
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from crayfish_mm.cli import main
from crayfish_mm.config import override
from crayfish_mm.detection.privacy import HIDDEN, separate_private
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.training.settings import CustomImports, Settings
from tests.toys import DHBC, as_options, quick


def contents(path):
    if path.suffix != ".ckpt":
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        return b"".join(archive.read(name) for name in archive.namelist() if name.endswith(".pkl"))


def test_model_files_name_no_folder_and_no_photograph(toys, toy_run, tmp_path, command, monkeypatch, capsys):
    models = [tmp_path / "model.onnx", tmp_path / "model.xml", Path(shutil.copy(toy_run / "best.ckpt", tmp_path))]
    for export in models[:2]:
        command("export", toy_run / "best.ckpt", "--out", export)
    for file in (*models, toy_run / "last.ckpt"):
        stored = contents(file)
        for secret in (toys.parent.name, toys.parents[1], Path(__file__).parents[2], sys.prefix, ".jpg"):
            assert str(secret).encode() not in stored, (file.name, secret)

    own = command("test", toy_run / "best.ckpt")["images"]
    assert [command("test", model)["images"] for model in models] == [own] * 3
    monkeypatch.setenv("CRAYFISH_CACHE", str(tmp_path / "another machine"))
    assert command("test", toy_run / "best.ckpt")["images"] == own  # Its config.py lies beside it.
    assert main(["test", str(models[0])]) == 2
    assert "give it with --data" in capsys.readouterr().err
    assert [command("test", model, "--data", toys)["images"] for model in models] == [own] * 3


def test_every_path_in_a_config_is_taken_out_and_can_be_put_back(toy_run):
    paths = dict.fromkeys(("data.split.file", "data.split.table", "load_from", "custom_imports.folder"), "/home/li/x")
    paths |= {"data.read.exclude": ["/home/li.jpg"], "model.backbone.pretrained": "/home/li/w.pth"}
    paths |= {"data.root": "/home/li", "work_dir": "/home/li/run", "model.neck.init_cfg.checkpoint": "/home/li/n.pth"}
    config = override(Checkpoint.read(toy_run / "best.ckpt").card.config, paths | {"data.split.group_by": "animal"})
    shared, private = separate_private(config)
    assert "/home" not in json.dumps(shared)
    assert Settings.of(shared).model["backbone"]["pretrained"] == HIDDEN
    assert (private, override(shared, private), separate_private(shared)) == (paths, config, (shared, {}))
    assert separate_private({"data": {"root": "sample"}})[1] == {}


@pytest.fixture
def stranger(toy_run, tmp_path, monkeypatch):
    """A checkpoint that names a module, in a folder with that module."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.chdir(tmp_path)
    Path("their_part.py").write_text("open('ran', 'w').close()\n")
    checkpoint = Checkpoint.read(toy_run / "best.ckpt")
    config = override(checkpoint.card.config, {"custom_imports.imports": ["their_part"]})
    Checkpoint(
        Path("theirs.ckpt"), replace(checkpoint.card, config=config, run_id="theirs"), checkpoint.weights
    ).write()
    yield "theirs.ckpt"
    sys.modules.pop("their_part", None)


def test_no_command_runs_the_module_that_a_checkpoint_names(stranger, toys, capsys):
    for arguments in (
        ["info", stranger],
        ["test", stranger],
        ["predict", stranger, toys],
        ["export", stranger, "--out", "model.onnx"],
        ["heatmap", stranger, "--images", toys],
        ["bench", stranger],
        ["train", DHBC, "--load-from", stranger, *as_options(quick(toys, "run"))],
    ):
        assert main(list(map(str, arguments))) == 2
        assert "crayfish trust theirs.ckpt" in capsys.readouterr().err
    assert not Path("ran").exists()


@pytest.mark.parametrize("by_a_run", [False, True])
def test_trust_lasts_until_the_module_changes(stranger, command, by_a_run):
    if by_a_run:
        CustomImports(imports=["their_part"]).load()
        del sys.modules["their_part"]
        Path("ran").unlink()
    else:
        assert command("trust", stranger) == {"trusted": {"their_part": str(Path("their_part.py").resolve())}}
    assert not Path("ran").exists()
    command("info", stranger)
    Path("ran").unlink()
    del sys.modules["their_part"]
    Path("their_part.py").write_text("open('ran', 'w').close()  # changed\n")
    assert main(["info", stranger]) == 2
    assert not Path("ran").exists()


def test_a_report_does_not_run_a_work_directory_s_config(toy_run, tmp_path, command):
    run = shutil.copytree(toy_run, tmp_path / "run", ignore=shutil.ignore_patterns("*.ckpt"))
    with (run / "config.py").open("a") as file:
        file.write(f"_ = open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    assert any("plain values only" in each for each in command("report", run)["warnings"])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("theirs", "arguments"),
    [
        ("config.py", ["train", DHBC, "--data", "DATA", "--work-dir", "."]),
        ("log.csv", ["train", DHBC, "--data", "DATA", "--work-dir", "."]),
        ("metrics.json", ["test", "MODEL", "--out", "."]),
        ("report.tex", ["report", "RUN", "--out", "."]),
        ("model.bin", ["export", "MODEL", "--out", "model.xml"]),
        ("labels.xml", ["export", "MODEL", "--out", "labels.xml"]),
    ],
)
def test_a_file_of_the_user_s_is_never_replaced(toys, toy_run, tmp_path, monkeypatch, capsys, theirs, arguments):
    monkeypatch.chdir(tmp_path)
    Path(theirs).write_text("mine = 1")
    names = {"DATA": toys, "RUN": toy_run, "MODEL": toy_run / "best.ckpt"}
    assert main([str(names.get(each, each)) for each in arguments]) == 2
    assert theirs in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {theirs: "mine = 1"}


def test_a_saved_split_is_never_replaced_by_another(toys, tmp_path, command, capsys):
    arguments = ["data", "split", str(toys), "--no-find-copies", "--out", str(tmp_path / "split.json")]
    command(*arguments)
    saved = (tmp_path / "split.json").read_bytes()
    command(*arguments)
    assert main([*arguments, "--seed", "1"]) == 2
    assert "holds a different split" in capsys.readouterr().err
    assert (tmp_path / "split.json").read_bytes() == saved
