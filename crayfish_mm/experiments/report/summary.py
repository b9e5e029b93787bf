"""A group's results as plain values: means over runs, and gaps to the baseline."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from crayfish_mm.evaluation.bootstrap import Floats, Seeds, draw_resamples, paired_gap, resampled_scores
from crayfish_mm.evaluation.figures import MAP_NAMES
from crayfish_mm.experiments.report.groups import Fold, Group, Variant
from crayfish_mm.experiments.report.runs import Run
from crayfish_mm.experiments.report.scores import evaluator_for

RATES = {"precision": "P", "recall": "R", "f1": "F1", "mAP_50": "mAP50", "mAP": "mAP50-95"}
SCORES = [*(f"{kind}_{rate}" for kind in ("bbox", "segm") for rate in RATES), "sex_accuracy", "sex_undetermined"]
COMPARED = {**MAP_NAMES, "sex_accuracy": "Sex accuracy"}
_PLAIN_FOLDERS = {"annotations", "labels", "images", "train", "coco", "yolo", "voc", "labelme"}
TRAINING = ("train_seconds", "peak_gpu_memory_mb", "gpu_utilisation")


def summarise(
    group: Group, variants: Sequence[Variant], baseline: Variant, costs: Mapping[str, Mapping[str, Any]]
) -> dict[str, Any]:
    """The content of report.json for a group of runs.

    Scores are fractions. Each average is `mean`, `sd` (None for one run) and `n`.
    """
    folds = [fold for fold in group.folds if set(fold.runs) & set(group.runs)]
    resampled = _resample(folds) if variants[1:] else {}
    classes = list(baseline.runs[0].metrics["per_class"])
    rows = []
    for variant in variants:
        runs = variant.runs
        by_class = {name: [run.metrics["per_class"][name] for run in runs] for name in classes}
        rows.append(
            {
                "name": variant.name,
                "note": next((run.settings.note for run in runs if run.settings), None),
                "n": len(runs),
                "folds": sum(bool(set(fold.runs) & set(runs)) for fold in folds),
                "metrics": _averages([run.metrics for run in runs], SCORES),
                "per_class": {name: _averages(each, SCORES) for name, each in by_class.items()},
                "cost": {**costs.get(variant.name, {}), **_averages([run.stored for run in runs], TRAINING)},
                "trained_on": sorted({run.stored["device"] for run in runs if run.stored.get("device")}),
                "gaps": {} if variant is baseline else _gaps(variant, baseline, folds, resampled),
                "runs": [_run_row(run, folds) for run in runs],
            }
        )
    root = next((run.settings.data.root for run in group.runs if run.settings), None)
    return {
        "data": data_name(Path(root)) if root else "unknown data",
        "images": [next(run.metrics["images"] for run in fold.runs if run.metrics) for fold in folds],
        "protocol": baseline.runs[0].metrics["protocol"],
        "classes": classes,
        "baseline": baseline.name,
        "variants": rows,
    }


def _averages(rows: Sequence[Mapping[str, Any]], keys: Iterable[str]) -> dict[str, dict[str, Any]]:
    values = {key: [row[key] for row in rows if row.get(key) is not None] for key in keys}
    return {
        key: {"mean": fmean(each), "sd": stdev(each) if each[1:] else None, "n": len(each)}
        for key, each in values.items()
        if each
    }


def _run_row(run: Run, folds: Sequence[Fold]) -> dict[str, Any]:
    fold = next(number for number, fold in enumerate(folds) if run in fold.runs)
    if run.settings and run.settings.data.split.folds:
        fold = run.settings.data.split.fold
    return {
        "run": run.label,
        "seed": run.seed,
        "fold": fold if folds[1:] else None,
        **{key: run.metrics.get(key) for key in ("threshold", *SCORES)},
        **{key: run.stored.get(key) for key in ("epochs", "best_epoch", *TRAINING)},
    }


def _resample(folds: Sequence[Fold]) -> dict[Run, dict[str, Floats]]:
    """Runs that were scored on the same images share their resamples, as all folds do on test."""
    seeds: dict[tuple[str, ...], int] = {}
    resampled = {}
    for fold in (fold for fold in folds if fold.records):
        seed = seeds.setdefault(tuple(record.name for record in fold.records), len(seeds))
        weights = draw_resamples(len(fold.records), seed)
        for run in fold.runs:
            if run.found is not None:
                evaluator = evaluator_for(run, fold.records)
                resampled[run] = resampled_scores(evaluator, run.found, run.metrics["threshold"], weights)
    return resampled


def _gaps(
    variant: Variant, baseline: Variant, folds: Sequence[Fold], resampled: Mapping[Run, Mapping[str, Floats]]
) -> dict[str, dict[str, Any]]:
    def seeds(model: Variant, fold: Fold, key: str) -> Seeds | None:
        runs = [run for run in model.runs if run in fold.runs and run.metrics.get(key) is not None]
        if not runs:
            return None
        draws = np.stack([resampled[run][key] for run in runs]) if all(run in resampled for run in runs) else None
        return Seeds(np.array([run.metrics[key] for run in runs]), draws)

    gaps = {}
    for key in COMPARED:
        pairs = [(seeds(variant, fold, key), seeds(baseline, fold, key)) for fold in folds]
        if both := [(model, base) for model, base in pairs if model and base]:
            gap = paired_gap(both)
            gaps[key] = {**asdict(gap), "verdict": gap.verdict, "folds": len(both)}
    return gaps


def data_name(root: Path) -> str:
    """What to call the data in a caption: its folder's name, and not that of a file or of a folder such as `labels`."""
    if re.fullmatch(r"sample(-sex|-varied)?(-v\d+)?", root.name) and (_is_drawn(root) or not root.exists()):
        return "synthetic crayfish"
    folders = root.parents if root.suffix.lower() in (".json", ".yaml", ".yml", ".txt") else (root, *root.parents)
    name = next((each.name for each in folders if each.name.lower() not in _PLAIN_FOLDERS), "") or root.name
    return f"{name} (synthetic)" if _is_drawn(root) else name


def _is_drawn(root: Path) -> bool:
    return (root / "synthetic_0000.jpg").is_file()
