"""Which runs may be compared: those that learnt from the same images and were scored on the same labels."""

import os
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from crayfish_mm.data.records import Record
from crayfish_mm.data.split import SplitOptions
from crayfish_mm.experiments.report.runs import Run
from crayfish_mm.training.provenance import same_data
from crayfish_mm.training.settings import Settings


@dataclass(eq=False)
class Variant:
    """Runs whose settings differ only in seed and split."""

    name: str
    runs: list[Run]


@dataclass(eq=False)
class Fold:
    """The runs on one split. `records` are the images of the report's part of it, once they are found."""

    runs: list[Run]
    records: list[Record] = field(default_factory=list)

    def images(self, *splits: str) -> frozenset[str]:
        return frozenset(name for name, split in self.runs[0].split.items() if split in splits)


@dataclass(eq=False)
class Group:
    """One split, or the folds of one k-fold."""

    folds: list[Fold]

    @property
    def runs(self) -> list[Run]:
        return [run for fold in self.folds for run in fold.runs if not run.left_out]

    def members(self, variants: Sequence[Variant]) -> list[Variant]:
        """Those of `variants` that have runs here, with only those runs."""
        here = set(self.runs)
        found = (Variant(variant.name, [run for run in variant.runs if run in here]) for variant in variants)
        return [variant for variant in found if variant.runs]


def find_variants(runs: Sequence[Run]) -> list[Variant]:
    """Sort the runs into variants.

    A sweep's variant keeps its place and its name even if none of its runs has finished.
    """
    variants: list[Variant] = []
    for run in (run for run in runs if run.stored or run.variant):
        same = (each for each in variants if each.name == (run.variant or "") and _same_recipe(each.runs, run))
        if (variant := next(same, None)) is None:
            variants.append(variant := Variant(run.variant or "", []))
        variant.runs += [run] if run.stored else []
    for variant in variants:
        variant.name = variant.name or _name([run.folder.resolve() for run in variant.runs])
    uses = Counter(variant.name for variant in variants)
    for variant in variants:
        if uses[variant.name] > 1 and variant.runs:
            variant.name += f" ({variant.runs[0].label})"
    return variants


def _same_recipe(others: Sequence[Run], run: Run) -> bool:
    known = next((other.settings for other in others if other.settings), None)
    if known and run.settings:
        return not _recipe(known).difference(_recipe(run.settings))
    return run.variant is not None


def _recipe(settings: Settings) -> Settings:
    return settings.model_copy(update={"seed": 0, "data": settings.data.model_copy(update={"split": SplitOptions()})})


def _name(folders: Sequence[Path]) -> str:
    """What the folders' names share, without seeds and folds; failing that, what their parents' names share."""
    for paths in (folders, [folder.parent for folder in folders]):
        words = [re.split(r"([-_. ]+)", re.sub(r"(?i)[-_. ]*(seed|fold)[-_=]?\d+", "", path.name)) for path in paths]
        if name := "".join(os.path.commonprefix(words)).strip("-_. "):  # noqa: RUF071 - these are words.
            return name
        if any(map(any, words)):
            break
    return folders[0].name


def find_groups(variants: Sequence[Variant]) -> list[Group]:
    """Sort the runs into groups that were scored on the same images, and so may share a table.

    Splits are told apart by their contents, so it does not matter where the data lay or how a split was made.
    """
    same_names: dict[Hashable, list[Fold]] = {}
    for variant in variants:
        for run in variant.runs:
            counts = frozenset((name, row.get("instances")) for name, row in run.stored["per_class"].items())
            folds = same_names.setdefault((frozenset(run.split.items()), counts, run.stored["protocol"]), [])
            if (fold := next((fold for fold in folds if _same_files(fold, run)), None)) is None:
                folds.append(fold := Fold([]))
            twins = (each for each in fold.runs if each in variant.runs and each.seed == run.seed is not None)
            if twin := next(twins, None):
                run.left_out = f"it has the settings and the seed of {twin.label}"
            else:
                fold.runs.append(run)
    groups: list[Group] = []
    for fold in (fold for folds in same_names.values() for fold in folds):
        if group := next((each for each in groups if all(_siblings(fold, other) for other in each.folds)), None):
            group.folds.append(fold)
        else:
            groups.append(Group([fold]))
    return groups


def _same_files(fold: Fold, run: Run) -> bool:
    """Whether the runs had the same pictures and labels, not only the same file names.

    Cameras reuse names and people edit labels, so pictures and labels must agree too, as far as cards tell.
    """
    return all(same_data(run.card, other.card) for other in fold.runs if run.card and other.card)


def _siblings(one: Fold, other: Fold) -> bool:
    """Whether these are two folds of one k-fold: they divide the same images, and share none of their val."""

    def shared(fold: Fold) -> object:
        stored = fold.runs[0].stored
        return fold.images("train", "val"), fold.images("test"), set(stored["per_class"]), stored["protocol"]

    apart = bool(one.images("val")) and one.images("val").isdisjoint(other.images("val"))
    return apart and shared(one) == shared(other) and _same_files(one, other.runs[0])
