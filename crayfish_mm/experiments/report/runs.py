"""Finding work directories, and reading what they hold. Nothing in them is changed."""

import csv
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.text import describe, read_json, read_text
from crayfish_mm.config import read_saved_config
from crayfish_mm.data.records import SPLITS
from crayfish_mm.data.split.saved import read_split
from crayfish_mm.detection.card import ModelCard, digest
from crayfish_mm.evaluation.evaluator import learnt_nothing
from crayfish_mm.evaluation.objects import Kind, Objects
from crayfish_mm.training.checkpoints import read_card
from crayfish_mm.training.settings import Settings


class _Sweep(BaseModel):
    version: Literal[1]
    variants: dict[str, list[str]]


class _Metrics(BaseModel):
    bbox_mAP: float
    threshold: float
    protocol: str
    images: int
    per_class: dict[str, dict[str, float | None]]


@dataclass(eq=False)
class Run:
    """One work directory. What it lacks is None or empty.

    Attributes:
        label: Its path from the folder that was asked for.
        variant: Its variant's name, if a sweep gave it one.
        left_out: Why it is in no table.
        stored: Its metrics.json.
        split: The split of each image, by the digest of its path.
        metrics: Its scores on the report's split.
        found: Its predictions there.
    """

    folder: Path
    label: str
    variant: str | None = None
    left_out: str | None = None
    stored: dict[str, Any] = field(default_factory=dict)
    settings: Settings | None = None
    card: ModelCard | None = None
    split: dict[str, str] = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    metrics: dict[str, Any] = field(default_factory=dict)
    found: list[Objects] | None = None

    @property
    def checkpoint(self) -> Path:
        return self.folder / "best.ckpt"

    @property
    def seed(self) -> int | None:
        return self.settings.seed if self.settings else None

    @property
    def kinds(self) -> list[Kind]:
        return ["bbox", "segm"] if "segm_mAP" in self.stored else ["bbox"]


def is_run(folder: Path) -> bool:
    signs = [("best.ckpt",), ("last.ckpt",), ("metrics.json", "log.csv")]
    signs += [("config.py", other) for other in ("split.json", "metrics.json", "train.log", ".lock")]
    return any(all((folder / name).is_file() for name in names) for names in signs)


def find_runs(folders: Sequence[Path]) -> list[Run]:
    """Every run at or below `folders`, once, in the order of the folders and of their sweeps."""
    runs: dict[Path, Run] = {}
    for folder in folders:
        if not folder.is_dir():
            raise CrayfishError(f"{folder}: no such folder")
        if not (found := list(_search(folder))):
            raise CrayfishError(f"{folder}: found no sweep or work directory in it")
        for path, variant in found:
            label = (path if folders[1:] else Path(os.path.relpath(path, folder))).as_posix()
            runs.setdefault(path.resolve(), Run(path, path.resolve().name if label == "." else label, variant))
    for run in runs.values():
        _read(run)
    return list(runs.values())


def _search(top: Path) -> Iterator[tuple[Path, str | None]]:
    seen = set()
    for parent, children, _ in os.walk(top, followlinks=True):
        folder, below = Path(parent), sorted(name for name in children if not name.startswith("."))
        children.clear()
        if (file := folder / "sweep.json").is_file():
            try:
                sweep = _Sweep.model_validate(read_json(file))
            except (ValueError, OSError) as error:
                raise CrayfishError(f"{file}: {describe(error)}") from None
            yield from ((folder / path, name) for name, paths in sweep.variants.items() for path in paths)
        elif is_run(folder):
            yield folder, None
        elif folder.resolve() not in seen:
            seen.add(folder.resolve())
            children += below


def _read(run: Run) -> None:
    folder = run.folder
    try:
        rows = csv.DictReader(read_text(folder / "log.csv").splitlines())
        history = [{name: float(value) for name, value in row.items() if name and value} for row in rows]
        run.history = [row for row in history if "epoch" in row]
    except (ValueError, OSError):
        run.history = []
    if not (folder / "metrics.json").exists():
        run.left_out = _unfinished(run)
        return
    try:
        stored = read_json(folder / "metrics.json")
        if isinstance(stored, dict) and stored.get("split", "val") is None:
            run.left_out = "it had no val images, and so has no scores"
            return
        _Metrics.model_validate(stored)
    except (ValueError, OSError) as error:
        run.left_out = f"its metrics.json cannot be read: {describe(error)}"
        return
    run.stored = stored
    run.warnings += learnt_nothing(stored)
    if not run.history:
        run.warnings.append("it has no readable log.csv, so it is missing from the curves")
    try:
        run.card = read_card(run.checkpoint)
    except CrayfishError as error:
        reason = str(error).removeprefix(f"{run.checkpoint}: ")
        run.warnings.append(f"best.ckpt: {reason}; only its stored scores can be used")
    try:
        run.settings = Settings.of(run.card.config if run.card else read_saved_config(folder / "config.py"))
        if run.card:
            run.split = {image.path: split for split in SPLITS for image in run.card.images.get(split, ())}
        else:
            run.split = {digest(name): split for name, split in read_split(folder / "split.json").items()}
    except CrayfishError as error:
        run.warnings.append(f"its settings or split cannot be read: {error}")


def _unfinished(run: Run) -> str:
    has_log = (run.folder / "train.log").exists()
    if not run.history and not has_log and not (run.folder / ".lock").exists():
        return "not started" if run.folder.exists() else "its folder is missing"
    when = f"after epoch {len(run.history)}" if run.history else "in its first epoch"
    return f"failed, stopped or still running, {when}" + ("; see its train.log" if has_log else "")
