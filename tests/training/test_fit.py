import csv
import json
import subprocess
import sys

import pytest
import torch
from lightning import Callback

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import load_config
from crayfish_mm.training.datamodule import EpochBatches
from crayfish_mm.training.lock import owning
from crayfish_mm.workflows.train import train
from tests.toys import DHBC, as_options, quick, write_toys

DETR = "configs/scm_detr/scm_detr_r18.py"
SMALL_DETR = {
    "model.backbone": dict(type="TimmBackbone", model_name="resnet10t"),
    "model.neck.width": 64,
    "model.decoder.layers": 1,
    "model.decoder.queries": 20,
    "model.decoder.denoising.pairs": 4,
}


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return write_toys(tmp_path_factory.mktemp("few") / "toys", 12)


@pytest.fixture(autouse=True)
def _no_pictures(monkeypatch):
    for name in ("write_report", "plot_history"):
        monkeypatch.setattr(f"crayfish_mm.workflows.training_run.{name}", lambda *args: None)


def log(work_dir):
    with (work_dir / "log.csv").open(encoding="utf-8-sig") as file:
        return [{key: value for key, value in row.items() if key != "seconds"} for row in csv.DictReader(file)]


class PowerCut(Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        if trainer.current_epoch == 2:
            raise TimeoutError


@pytest.mark.parametrize(
    ("config", "changes"),
    [(DHBC, {"data.workers": 1, "data.augment.0.off_last": 0.25}), (DETR, SMALL_DETR)],
    ids=["dhbc", "detr"],
)
def test_a_resumed_run_ends_as_an_unbroken_one(few, tmp_path, config, changes):
    whole, broken = (load_config(config, quick(few, tmp_path / name, epochs=4) | changes) for name in "ab")
    train(whole)
    with pytest.raises(TimeoutError):
        train(broken, resume=True, callbacks=[PowerCut()])
    assert len(log(tmp_path / "b")) == 2
    train(broken, resume=True)
    assert log(tmp_path / "a") == log(tmp_path / "b")
    first, second = (torch.load(tmp_path / name / "last.ckpt", weights_only=True) for name in "ab")
    for part in ("state_dict", "training_state_dict"):
        torch.testing.assert_close(first[part], second[part], rtol=0, atol=0)


def test_a_run_is_not_overwritten_or_resumed_as_another(few, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    changes = quick(few, None, epochs=1) | {"work_dir": None}
    folders = [
        train(load_config(DHBC, changes), name="run", resume=resume).metrics["work_dir"]
        for resume in (False, False, True)
    ]
    assert folders == ["work_dirs/run", "work_dirs/run_2", "work_dirs/run_2"]
    with pytest.raises(CrayfishError, match="already holds a run"):
        train(load_config(DHBC, changes | {"work_dir": "work_dirs/run"}), name="run")
    with pytest.raises(CrayfishError, match=r"optimizer\.lr was .* and is now 0\.5"):
        train(load_config(DHBC, changes | {"optimizer.lr": 0.5}), name="run", resume=True)
    with owning(tmp_path / "busy"), pytest.raises(CrayfishError, match="another run"):
        train(load_config(DHBC, changes | {"work_dir": "busy"}), name="run")


def test_stops_early_and_keeps_the_best(few, tmp_path, monkeypatch):
    scores = iter([0.1, 0.5, 0.3, 0.4, 0.9])
    monkeypatch.setattr("crayfish_mm.training.recorder.fitness", lambda metrics: next(scores))
    kept = {}

    class Keep(Callback):
        def on_validation_end(self, trainer, module):
            kept[trainer.current_epoch + 1] = {k: v.clone() for k, v in module.average.model.state_dict().items()}

    config = load_config(DHBC, quick(few, tmp_path, epochs=9) | {"schedule.patience": 2})
    for _ in range(2):
        metrics = train(config, resume=True, callbacks=[Keep()]).metrics
        assert (metrics["epochs"], metrics["best_epoch"]) == (4, 2)
    torch.testing.assert_close(torch.load(tmp_path / "best.ckpt", weights_only=True)["state_dict"], kept[2])


def test_accumulates_and_always_validates_the_last_epoch(few, tmp_path):
    changes = {"schedule.accumulate": 2, "schedule.val_interval": 2, "data.batch_size": 3}
    train(load_config("configs/dhbc/dhbc_n_paper.py", quick(few, tmp_path, epochs=3) | changes))
    assert [bool(row["fitness"]) for row in log(tmp_path)] == [True, False, True]
    assert torch.load(tmp_path / "last.ckpt", weights_only=True)["global_step"] == 3 * 2


class Poison(Callback):
    def __init__(self, when):
        self.when = when

    def on_train_batch_start(self, trainer, module, batch, index):
        if self.when(trainer):
            batch.images = batch.images * torch.nan


@pytest.mark.parametrize(("config", "changes"), [(DHBC, {}), (DETR, SMALL_DETR)], ids=["dhbc", "detr"])
def test_a_bad_step_is_skipped_and_many_stop_the_run(few, tmp_path, config, changes):
    poison = Poison(lambda trainer: trainer.global_step == 0 or trainer.current_epoch >= 2)
    with pytest.raises(CrayfishError, match="diverged"):
        train(load_config(config, quick(few, tmp_path, epochs=30) | changes), callbacks=[poison])
    stored = torch.load(tmp_path / "last.ckpt", weights_only=True)
    assert all(
        tensor.isfinite().all() for part in ("state_dict", "training_state_dict") for tensor in stored[part].values()
    )


def test_batches_are_the_same_on_any_number_of_processes():
    def batches(share):
        return list(EpochBatches(10, 4, seed=0, epoch=lambda: 3, share=share))

    whole = batches(slice(None))
    assert {index for batch in whole for *_, index in batch} == set(range(10))
    assert [sorted(a + b) for a, b in zip(batches(slice(0, None, 2)), batches(slice(1, None, 2)), strict=True)] == whole


TWO_PROCESSES = """
import json, sys, torch
from lightning import Callback
from crayfish_mm.config import load_config
from crayfish_mm.workflows.train import train

class Trouble(Callback):
    def on_train_batch_start(self, trainer, module, batch, index):
        if trainer.global_rank == 1 and trainer.global_step == 1:
            batch.images = batch.images * torch.nan

    def on_train_end(self, trainer, module):
        torch.save(dict(module.detector.named_parameters()), f"{trainer.default_root_dir}/{trainer.global_rank}.pt")

train(load_config(sys.argv[1], json.loads(sys.argv[2])), callbacks=[Trouble()])
"""


def test_two_processes_get_through_empty_and_non_finite_batches_together(tmp_path):
    data = tmp_path / "data"
    write_toys(data / "train", 8, empty=range(1, 7))
    write_toys(data / "val", 1, seed=1)
    (tmp_path / "two.py").write_text(TWO_PROCESSES)
    changes = (
        quick(data, tmp_path / "run") | SMALL_DETR | {"devices": 2, "data.augment": [], "model.resize": "letterbox"}
    )
    subprocess.run([sys.executable, tmp_path / "two.py", DETR, json.dumps(changes)], check=True, timeout=240)
    torch.testing.assert_close(*(torch.load(tmp_path / "run" / f"{rank}.pt") for rank in (0, 1)), rtol=0, atol=0)


def test_two_processes_score_an_odd_number_of_images_as_one_does(toy_run, tmp_path):
    data = tmp_path / "data"
    write_toys(data / "train", 4, seed=2)
    write_toys(data / "val", 7, seed=3)
    changes = quick(data, tmp_path / "run", epochs=1) | {"data.img_size": 96, "precision": "float32"}
    arguments = ["train", DHBC, "--devices", "2", "--load-from", toy_run / "best.ckpt", "--json", *as_options(changes)]
    done = subprocess.run([sys.executable, "-m", "crayfish_mm", *arguments], capture_output=True, timeout=240)
    assert done.returncode == 0, done.stderr
    alone, (together,) = json.loads(done.stdout), log(tmp_path / "run")
    assert alone["segm_mAP"] > 0.2
    for name in ("bbox_mAP", "segm_mAP", "segm_recall"):
        assert float(together[name]) == pytest.approx(alone[name], abs=1e-6)
