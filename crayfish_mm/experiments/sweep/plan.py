"""From a sweep's config to a folder with a ready config for every run."""

import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import write_json
from crayfish_mm.config import Section, find_config, load_config, override, parse, read_saved_config, save_config
from crayfish_mm.data.formats import ReadOptions, read_dataset
from crayfish_mm.data.records import Dataset
from crayfish_mm.data.split import save_split, split_dataset
from crayfish_mm.data.split.saved import spare_other_split
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.registry import TRANSFORMS, build
from crayfish_mm.training.checkpoints import read_card
from crayfish_mm.training.provenance import first_change
from crayfish_mm.training.scaling import chosen_before
from crayfish_mm.training.settings import Settings
from crayfish_mm.training.starting_weights import read_starting_weights
from crayfish_mm.workflows.train import earlier_splits, locate_data


class Variant(Section):
    config: str
    options: dict[str, Any] = Field(default_factory=dict)


class SlurmSettings(Section):
    partition: str | None = None
    time: str = "12:00:00"
    cpus_per_task: PositiveInt = 8
    most_at_once: PositiveInt | None = None
    sbatch_args: list[str] = Field(default_factory=list)


class SweepSettings(Section):
    """docs/experiments.md says what each key means."""

    variants: Annotated[dict[str, Variant], Field(min_length=1)]
    seeds: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] = (0, 1, 2)
    folds: Annotated[int, Field(ge=2)] | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    slurm: SlurmSettings = SlurmSettings()


@dataclass(frozen=True)
class Run:
    variant: str
    folder: Path
    settings: Settings
    made_split: bool  # The sweep makes its split, which is otherwise a file of the user's.

    @property
    def finished(self) -> bool:
        return (self.folder / "metrics.json").exists()

    @property
    def command(self) -> list[str]:
        return [sys.executable, "-m", "crayfish_mm", "train", str(self.folder / "config.py"), "--resume"]


@dataclass(frozen=True)
class Sweep:
    folder: Path
    runs: list[Run]
    slurm: SlurmSettings

    @property
    def unfinished(self) -> list[Run]:
        return [run for run in self.runs if not run.finished]


def plan(path: str, overrides: Mapping[str, Any], work_dir: Path | None) -> Sweep:
    """Check every run, split the data once, and write each run's config. Mistakes show here, before any training.

    Of the `overrides`, those that name a key of the sweep change the sweep, and the others change every run.
    """
    own = {key: value for key, value in overrides.items() if key.partition(".")[0] in SweepSettings.model_fields}
    shared = {key: value for key, value in overrides.items() if key not in own}
    values = load_config(path, own)
    if "model" in values:
        raise CrayfishError(f"{path} is a model's config, not a sweep; see configs/sweeps/ for examples")
    sweep = parse(SweepSettings, values)
    folder = (work_dir or Path("work_dirs", Path(path).stem)).resolve()
    runs = list(_runs(sweep, find_config(path).parent, shared, folder))

    for run in runs:
        if (run.folder / "last.ckpt").exists():
            stored = Settings.of(read_saved_config(run.folder / "config.py"))
            if difference := stored.difference(chosen_before(run.settings, stored), also_root=True):
                raise CrayfishError(f"{run.folder} was run with other settings: {difference}. Give another --work-dir")
    dataset = _split_once(runs, sweep, folder)
    for settings in {run.variant: run.settings for run in runs if not run.finished}.values():
        settings.custom_imports.load()
        build_detector(settings.model, len(dataset.classes))
        for transform in settings.data.augment:
            build(TRANSFORMS, transform, classes=dataset.classes)
    for run in runs:
        if not run.finished:
            save_config(run.folder / "config.py", run.settings.plain())
    names = {
        name: [run.folder.relative_to(folder).as_posix() for run in runs if run.variant == name]
        for name in sweep.variants
    }
    write_json(folder / "sweep.json", {"version": 1, "variants": names})
    return Sweep(folder, runs, sweep.slurm)


def _runs(sweep: SweepSettings, home: Path, shared: Mapping[str, Any], folder: Path) -> Iterator[Run]:
    """Seed by seed, so that a sweep which is cut short still has every variant."""
    configs: dict[str, dict[str, Any]] = {}
    folders: dict[str, str] = {}
    for name, variant in sweep.variants.items():
        file = home / variant.config if (home / variant.config).exists() else variant.config
        config = load_config(file, sweep.options, variant.options, shared)
        configs[name] = override(config, {"data.root": locate_data(Settings.of(config))[1]})
        # Named without a number, so that adding or reordering variants leaves finished runs where they are.
        slug = re.sub(r"\W+", "-", name.casefold().replace("+", " plus ")).strip("-")[:80]
        if not slug or slug in folders.values():
            raise CrayfishError(f"the variant {name!r} needs a name whose letters and digits differ from the others'")
        folders[name] = slug
    for seed in dict.fromkeys(sweep.seeds):
        for fold in range(sweep.folds or 1):
            suffix = f"_fold{fold}" if sweep.folds else ""
            for name, config in configs.items():
                run = folder / folders[name] / f"seed{seed}{suffix}"
                changes = {"seed": seed, "work_dir": str(run)}
                if made_split := not config["data"].get("split", {}).get("file"):
                    changes |= {"data.split.file": str(folder / f"split{suffix}.json")}
                if sweep.folds:
                    changes |= {"data.split.folds": sweep.folds, "data.split.fold": fold}
                yield Run(name, run, Settings.of(override(config, changes)), made_split)


def _split_once(runs: list[Run], sweep: SweepSettings, folder: Path) -> Dataset:
    """Runs share saved splits, so photographs that are added while a sweep lasts cannot make its runs unlike."""
    first = runs[0].settings
    if len({run.settings.data.root for run in runs}) > 1:
        raise CrayfishError("a sweep's variants must share their data; give --data, or one sweep for each data set")
    files = {Path(str(run.settings.data.split.file)): run.settings.data.split for run in reversed(runs)}
    if len(files) != (sweep.folds or 1):
        raise CrayfishError("data.split.file cannot be combined with folds, or differ between a sweep's variants")

    @cache
    def read(options: str) -> Dataset:
        return read_dataset(locate_data(first)[0], ReadOptions.model_validate_json(options))

    started = [run for run in runs if (run.folder / "last.ckpt").exists()]
    for run in started:
        card = read_card(run.folder / "last.ckpt")
        if change := first_change(card, read(run.settings.data.read.model_dump_json())):
            raise CrayfishError(
                f"since {run.folder} was trained, {change}, so later runs could not be compared with it. "
                "Give another --work-dir"
            )
    dataset = read(first.data.read.model_dump_json())
    if not runs[0].made_split:
        return dataset
    starts = map(read_starting_weights, dict.fromkeys(run.settings.load_from for run in runs))
    earlier = earlier_splits(dataset, [start.card for start in starts if start])
    for file, options in files.items():
        if not (started and file.exists()):
            result = split_dataset(dataset, options.model_copy(update={"file": None}), earlier)
            if not (folder / "sweep.json").exists():
                spare_other_split(result, file)
            save_split(result, file)
    return dataset
