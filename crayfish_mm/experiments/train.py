"""`crayfish train`: from a config to checkpoints, scores and pictures."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning import Callback

from crayfish_mm.config import override
from crayfish_mm.data.formats import read_dataset
from crayfish_mm.data.records import Dataset
from crayfish_mm.data.sample import locate
from crayfish_mm.data.split import apply_split, split_dataset
from crayfish_mm.errors import CrayfishError
from crayfish_mm.experiments.figures import plot_history
from crayfish_mm.experiments.scoring import score, write_report
from crayfish_mm.inference.predictor import Predictor
from crayfish_mm.training.checkpoints import Checkpoint, holds_checkpoint
from crayfish_mm.training.fit import fit, is_first_process, say, sole_run
from crayfish_mm.training.hardware import device_name
from crayfish_mm.training.provenance import as_remembered
from crayfish_mm.training.settings import Settings


def train(
    config: Mapping[str, Any], name: str, resume: bool = False, callbacks: Sequence[Callback] = ()
) -> dict[str, Any] | None:
    """Train, and score the best checkpoint on val. Returns metrics.json's content in the first process, else None.

    Args:
        name: Names the folder under `work_dirs` when the config has no `work_dir`.
        resume: Go on from the work directory's last.ckpt, if it has one yet.
    """
    settings = Settings.of(config)
    root, stored_root = locate_data(settings)
    work_dir = _work_dir(settings.work_dir, name, resume)
    dataset = _split(read_dataset(root, settings.data.read), settings, work_dir)
    say(dataset.summary())
    settings = Settings.of(override(config, {"data.root": stored_root, "work_dir": str(work_dir)}))

    with sole_run(work_dir):
        recorder = fit(settings, dataset, work_dir, callbacks)
        if not is_first_process():
            return None
        checkpoint, val = Checkpoint.read(work_dir / "best.ckpt"), dataset.subset("val")
        predictor = Predictor(checkpoint, device=settings.accelerator, precision=settings.precision)
        scores = score(predictor, val, settings.max_det, threshold=None)
        predictor.conf = scores.metrics["threshold"]
        predictor.card = replace(checkpoint.card, threshold=predictor.conf)
        replace(checkpoint, card=predictor.card).write()
        scores.metrics.update(
            split="val",
            epochs=len(recorder.history),
            best_epoch=recorder.best_epoch,
            train_seconds=round(sum(row["seconds"] for row in recorder.history), 1),
            work_dir=str(work_dir),
            device=device_name(predictor.network.device),
            **recorder.gpu_use(),
        )
        plot_history(work_dir / "curves.png", recorder.history)
        write_report(work_dir, scores, predictor, val)
        return scores.metrics


def locate_data(settings: Settings) -> tuple[Path, str]:
    """The data, and how to name it so that it is found from any folder: by its full path, or as a built-in sample."""
    if settings.data.root is None:
        raise CrayfishError("say what to train on: --data FOLDER, or --data sample for the built-in synthetic crayfish")
    root = locate(settings.data.root).resolve()
    return root, str(root) if Path(settings.data.root).exists() else settings.data.root


def _work_dir(asked: str | None, name: str, resume: bool) -> Path:
    """A run's checkpoints are never overwritten: default folders are numbered, and `resume` takes the latest."""
    if asked:
        if holds_checkpoint(Path(asked)) and not resume:
            raise CrayfishError(
                f"{asked} already holds a run: add --resume to go on with it, or give another --work-dir"
            )
        return Path(asked)

    def numbered(number: int) -> Path:
        return Path("work_dirs", f"{name}_{number}" if number > 1 else name)

    free = next(number for number in itertools.count(1) if not holds_checkpoint(numbered(number)))
    if free > 1 and not resume:
        say(f"{numbered(1)} holds an earlier run, so this one goes to {numbered(free)}")
    return numbered(free - 1 if resume else free)


def _split(dataset: Dataset, settings: Settings, work_dir: Path) -> Dataset:
    if (work_dir / "last.ckpt").exists():
        return apply_split(dataset, work_dir / "split.json")
    if settings.load_from and not any(record.split for record in dataset.records):
        # A fresh split would put images that the starting weights have learnt into val and test.
        dataset = as_remembered(dataset, Checkpoint.read(Path(settings.load_from)).card) or dataset
    return split_dataset(dataset, settings.data.split)
