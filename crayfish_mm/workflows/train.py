"""Training: from a config to checkpoints, scores and pictures."""

import itertools
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lightning import Callback

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import PathLike
from crayfish_mm.common.processes import is_first_process, say
from crayfish_mm.config import load_config, override, read_saved_config, resolve, with_arguments
from crayfish_mm.data.formats import read_dataset, require_listed_files
from crayfish_mm.data.records import Dataset
from crayfish_mm.data.sample import locate
from crayfish_mm.data.split import apply_split, split_dataset
from crayfish_mm.evaluation.evaluator import learnt_nothing
from crayfish_mm.evaluation.figures import plot_history
from crayfish_mm.inference.predictor import Predictor
from crayfish_mm.inference.sex_threshold import choose_sex_threshold
from crayfish_mm.training.checkpoints import Checkpoint, holds_checkpoint
from crayfish_mm.training.fit import fit
from crayfish_mm.training.hardware import device_name
from crayfish_mm.training.held_files import wait_until_current, write_all_or_defer, write_or_defer
from crayfish_mm.training.launch import is_interactive, train_as_command
from crayfish_mm.training.lock import owning
from crayfish_mm.training.provenance import recognise
from crayfish_mm.training.settings import Settings
from crayfish_mm.training.starting_weights import StartingWeights, read_starting_weights
from crayfish_mm.workflows.evaluate import SCORE_FILES, score, write_report


@dataclass(frozen=True)
class Run:
    """A finished run.

    Attributes:
        metrics: The best checkpoint's scores on val, as in metrics.json. Of several processes, only the first has them.
    """

    work_dir: Path
    metrics: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def best(self) -> Path:
        """The checkpoint of the epoch that scored best on val."""
        return self.work_dir / "best.ckpt"

    @property
    def last(self) -> Path:
        return self.work_dir / "last.ckpt"


def train(
    config: PathLike | Mapping[str, Any],
    data: PathLike | None = None,
    *,
    epochs: int | None = None,
    img_size: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    devices: int | None = None,
    num_nodes: int | None = None,
    work_dir: PathLike | None = None,
    load_from: PathLike | None = None,
    resume: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
    name: str | None = None,
) -> Run:
    """Train a model, and score its best checkpoint on val. The arguments are those of `crayfish train`.

    Args:
        config: A config file, such as "configs/dhbc/dhbc_fast.py", or a config's values.
        data: A labelled folder or file, or "sample" or "sample-sex" for the synthetic crayfish.
        resume: Go on from the work directory's last.ckpt, if it has one yet.
        cfg_options: Changes to the config by dotted key, such as `{"optimizer.lr": 0.002}`.
        callbacks: Lightning callbacks.
        name: Without a `work_dir`, the run goes to work_dirs/`name`. By default, it is the config file's name.
    """
    sizes = {"epochs": epochs, "img_size": img_size, "batch_size": batch_size}
    places = {"devices": devices, "num_nodes": num_nodes, "work_dir": work_dir}
    changes = with_arguments(cfg_options, data=data, seed=seed, load_from=load_from, **sizes, **places)
    if isinstance(config, str | os.PathLike):
        return _train(load_config(config, changes), name or Path(config).stem, resume, callbacks)
    values = config.to_dict() if hasattr(config, "to_dict") else config  # MMEngine's Config has this method.
    return _train(resolve(values, changes), name or "run", resume, callbacks)


def _train(config: Mapping[str, Any], name: str, resume: bool, callbacks: Sequence[Callback]) -> Run:
    settings = Settings.of(config)
    settings.custom_imports.load()
    root, stored_root = locate_data(settings)
    work_dir = _work_dir(settings.work_dir, name, resume)
    _spare_other_files(work_dir, settings)
    if settings.devices > 1 and is_interactive():
        if callbacks:
            raise CrayfishError("with several devices in a notebook, give callbacks in the config's `callbacks` key")
        train_as_command(settings.model_copy(update={"work_dir": str(work_dir)}))
        return Run(work_dir, json.loads((work_dir / "metrics.json").read_bytes()))
    dataset, start = read_dataset(root, settings.data.read), None
    if (work_dir / "last.ckpt").exists():
        dataset = apply_split(dataset, work_dir / "split.json")
    else:
        start = read_starting_weights(settings.load_from)
        dataset = split_dataset(dataset, settings.data.split, earlier_splits(dataset, [start] if start else []))
    say(dataset.summary())
    settings = Settings.of(override(config, {"data.root": stored_root, "work_dir": str(work_dir)}))

    with owning(work_dir) if is_first_process() else nullcontext():
        recorder = fit(settings, dataset, work_dir, callbacks, start)
        if not is_first_process():
            return Run(work_dir)
        checkpoint, val = Checkpoint.read(work_dir / "best.ckpt"), dataset.subset("val")
        predictor = Predictor(checkpoint, device=settings.accelerator, precision=settings.precision)
        predictor.card = replace(checkpoint.card, sex_threshold=choose_sex_threshold(predictor, val))
        scores = score(predictor, val, settings.max_det, threshold=None)
        predictor.conf = scores.metrics["threshold"]
        predictor.card = replace(predictor.card, threshold=predictor.conf)
        write_or_defer(checkpoint.path, lambda target: replace(checkpoint, path=target, card=predictor.card).write())
        wait_until_current(checkpoint.path)
        scores.metrics.update(
            split="val",
            epochs=len(recorder.history),
            best_epoch=recorder.best_epoch,
            train_seconds=round(sum(row["seconds"] for row in recorder.history), 1),
            work_dir=str(work_dir),
            device=device_name(predictor.network.device),
            **recorder.gpu_use(),
        )
        scores.metrics["warnings"] += learnt_nothing(scores.metrics)
        write_all_or_defer(work_dir, lambda folder: plot_history(folder / "curves.png", recorder.history))
        write_all_or_defer(work_dir, lambda folder: write_report(folder, scores, predictor, val))
        return Run(work_dir, scores.metrics)


def locate_data(settings: Settings) -> tuple[Path, str]:
    """The data, and how to name it so that it is found from any folder: by its full path, or as a built-in sample."""
    if settings.data.root is None:
        raise CrayfishError("say what to train on: --data FOLDER, or --data sample for the built-in synthetic crayfish")
    root = locate(settings.data.root).resolve()
    require_listed_files(root, settings.data.read)
    return root, str(root) if Path(settings.data.root).exists() else settings.data.root


def _work_dir(asked: str | None, name: str, resume: bool) -> Path:
    """Choose the run's folder.

    A run's checkpoints are never overwritten: default folders are numbered, and `resume` takes the latest.
    """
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


def _spare_other_files(work_dir: Path, settings: Settings) -> None:
    """Refuse a folder that is no run's but holds the user's own files under the names that a run writes."""
    if holds_checkpoint(work_dir):
        return
    with suppress(CrayfishError):  # A run that was stopped in its first epoch, or that a sweep has planned.
        if {"model", "work_dir", "seed"} <= read_saved_config(work_dir / "config.py").keys():
            return
    given_split = Path(settings.data.split.file or "").resolve()
    for name in ("config.py", "split.json", "log.csv", "curves.png", "overlays", *SCORE_FILES):
        if (path := work_dir / name).exists() and path.resolve() != given_split:
            raise CrayfishError(f"{path} is not from a run, and training would overwrite it; give another --work-dir")


def earlier_splits(dataset: Dataset, starts: Sequence[StartingWeights]) -> dict[str, str]:
    """The split that each image had in the runs of `starts`. It is train if any of them learnt the image."""
    splits: dict[str, str] = {}
    for card in (start.card for start in starts if start.card):
        for name, match in recognise(dataset, card).items():
            splits[name] = match.split if match.split == "train" else splits.get(name, match.split)
    return splits
