"""Files that another program has open, which Windows refuses to replace."""

import errno
import os
from pathlib import Path

import pytest
import torch
from lightning import Callback

from crayfish_mm.common.files import write_json
from crayfish_mm.config import load_config
from crayfish_mm.training.held_files import place_deferred, write_all_or_defer
from crayfish_mm.workflows.train import train
from tests.toys import DHBC, quick, write_toys


@pytest.fixture
def held(monkeypatch):
    """The paths that are open elsewhere. As on Windows, they can be neither replaced nor moved."""
    paths, replace = set(), os.replace

    def refusing(source, target):
        if paths & {Path(source), Path(target)}:
            raise PermissionError(errno.EACCES, "Access is denied", str(target))
        replace(source, target)

    monkeypatch.setattr(os, "replace", refusing)
    return paths


@pytest.fixture
def config(tmp_path, monkeypatch):
    """Three epochs in `tmp_path / "run"`, each better than the one before."""
    scores = iter([0.1, 0.2, 0.3])
    monkeypatch.setattr("crayfish_mm.training.recorder.fitness", lambda metrics: next(scores))
    changes = quick(write_toys(tmp_path / "toys", 10), tmp_path / "run", epochs=3)
    return load_config(DHBC, changes | {"schedule.val_interval": 1})


class Opening(Callback):
    """Makes `held` the given paths, from the start of each given epoch."""

    def __init__(self, held, by_epoch):
        self.held, self.by_epoch = held, by_epoch

    def on_train_epoch_start(self, trainer, module):
        if (paths := self.by_epoch.get(trainer.current_epoch + 1)) is not None:
            self.held.clear()
            self.held.update(paths)


def rows(path):
    return len(path.read_text().splitlines()) - 1


def assert_best_is_last(run):
    torch.testing.assert_close(*(torch.load(run / name)["state_dict"] for name in ("best.ckpt", "last.ckpt")))


def test_open_files_do_not_end_a_run(held, config, tmp_path, capsys):
    run = tmp_path / "run"
    log, later = run / "log.csv", run / "log.crayfish-new.csv"
    opening = Opening(held, {2: [log, run / "best.ckpt", run / "last.ckpt"], 3: [log]})
    assert train(config, callbacks=[opening]).metrics["best_epoch"] == 3
    assert_best_is_last(run)
    assert (rows(log), rows(later), list(run.glob("*.crayfish-new.*"))) == (1, 3, [later])
    assert capsys.readouterr().err.count("log.csv is open in another program") == 1


def test_a_set_of_files_waits_beside_the_one_that_is_open(held, tmp_path):
    def write(value):
        names = ("a.json", "overlays/b.json", "c.json")
        write_all_or_defer(tmp_path, lambda folder: [write_json(folder / name, value) for name in names])
        return [int((tmp_path / name).read_text()) for name in names]

    assert write(1) == [1, 1, 1]
    held.add(tmp_path / "overlays/b.json")
    assert write(2) == [2, 1, 2]
    held.clear()
    assert write(3) == [3, 3, 3]
    place_deferred(tmp_path)
    assert [path.read_text() for path in tmp_path.rglob("*.json")] == ["3\n"] * 3
