"""Training: from a config to checkpoints, scores and pictures."""

import itertools
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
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
from crayfish_mm.data.split import SplitOptions, apply_split, split_dataset
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.inference.predictor import Predictor
from crayfish_mm.training.checkpoints import holds_checkpoint
from crayfish_mm.training.launch import is_interactive, train_as_command
from crayfish_mm.training.lock import owning
from crayfish_mm.training.provenance import recognise
from crayfish_mm.training.settings import Settings
from crayfish_mm.training.starting_weights import StartingWeights, read_starting_weights
from crayfish_mm.workflows.evaluate import SCORE_FILES
from crayfish_mm.workflows.teach import AUTO, TEACHER_FILES, with_teacher
from crayfish_mm.workflows.training_run import Run, train_and_score

_TOO_FEW_TO_SPLIT = 5
_MANY_UNLABELLED = 20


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
    teacher: PathLike | None = None,
    resume: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
    name: str | None = None,
) -> Run:
    """Train a model, and score its best checkpoint on val. The arguments are those of `crayfish train`.

    Args:
        config: A config file, such as "configs/dhbc/dhbc_fast.py", or a config's values.
        data: A labelled folder or file, or "sample" or "sample-sex" for the synthetic crayfish.
        teacher: "starter", "auto" or a model, whose labels on the unlabelled photographs are learnt too.
        resume: Go on from the work directory's last.ckpt, if it has one yet.
        cfg_options: Changes to the config by dotted key, such as `{"optimizer.lr": 0.002}`.
        callbacks: Lightning callbacks.
        name: Without a `work_dir`, the run goes to work_dirs/`name`. By default, it is the config file's name.
    """
    sizes = {"epochs": epochs, "img_size": img_size, "batch_size": batch_size}
    places = {"devices": devices, "num_nodes": num_nodes, "work_dir": work_dir}
    changes = with_arguments(cfg_options, data=data, seed=seed, load_from=load_from, teacher=teacher, **sizes, **places)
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
    dataset, start = read_dataset(root, settings.data.read, labels_needed=not settings.teacher), None
    if (work_dir / "last.ckpt").exists():
        dataset = apply_split(dataset, work_dir / "split.json")
    else:
        start = read_starting_weights(settings.load_from)
        dataset = _split(dataset, settings, start)
    _describe(dataset, settings)
    settings = Settings.of(override(config, {"data.root": stored_root, "work_dir": str(work_dir)}))

    with owning(work_dir) if is_first_process() else nullcontext():
        dataset, unseen = with_teacher(settings, dataset, work_dir) if settings.teacher else (dataset, [])
        return train_and_score(settings, dataset, work_dir, callbacks, start, unseen)


def _split(dataset: Dataset, settings: Settings, start: StartingWeights | None) -> Dataset:
    """A handful of checked images are all learnt, unless they came with splits or the config asks for a split."""
    options, checked = settings.data.split, [record for record in dataset.records if not record.model_made]
    asked = options.file or options.folds or options.ratios != SplitOptions().ratios
    held_out = any(record.split in ("val", "test") for record in checked) and not options.resplit
    guided = checked or settings.teacher or any(record.prompted for record in dataset.records)
    if guided and len(checked) <= _TOO_FEW_TO_SPLIT and not (asked or held_out):
        return replace(dataset, records=[replace(record, split="train") for record in dataset.records])
    cards = [start.card if start else None]
    if checked and settings.teacher not in (None, AUTO):  # It would pass on what it has learnt of val and test.
        cards.append(Predictor(str(settings.teacher)).card)
    return split_dataset(dataset, options, earlier_splits(dataset, cards))


def _describe(dataset: Dataset, settings: Settings) -> None:
    if settings.teacher:  # Unlabelled images are then not left out.
        problems = [problem for problem in dataset.problems if problem.kind not in ("unlabelled", "pre-label")]
        say(replace(dataset, problems=problems).summary())
        return
    say(dataset.summary())
    if (count := sum(problem.kind == "unlabelled" for problem in dataset.problems)) >= _MANY_UNLABELLED:
        say(f"Hint: {count:,} photographs have no labels. With --teacher auto, the model learns from them too")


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
    taught = bool(settings.teacher) and not _is_from_teaching(work_dir)
    given_split = Path(settings.data.split.file or "").resolve()
    for name in ("config.py", "split.json", "log.csv", "curves.png", "overlays", *SCORE_FILES, *TEACHER_FILES * taught):
        if (path := work_dir / name).exists() and path.resolve() != given_split:
            raise CrayfishError(f"{path} is not from a run, and training would overwrite it; give another --work-dir")


def _is_from_teaching(work_dir: Path) -> bool:
    """Whether the teacher's files there are those of a run that was stopped before its student began."""
    folder, labels = (work_dir / name for name in TEACHER_FILES)
    return (work_dir / ".lock").exists() and (labels.exists() or folder.is_dir())


def earlier_splits(dataset: Dataset, cards: Sequence[ModelCard | None]) -> dict[str, str]:
    """The split that each image had in the runs of these models. It is train if any of them learnt the image."""
    splits: dict[str, str] = {}
    for card in (card for card in cards if card and card.images):
        for name, match in recognise(dataset, card).items():
            splits[name] = match.split if match.split == "train" else splits.get(name, match.split)
    return splits
