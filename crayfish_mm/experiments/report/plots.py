"""A group's figures. Each function writes its files, and yields each one's path and caption."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from crayfish_mm.common.images import Photo
from crayfish_mm.data.geometry import mask_to_pieces, rle_window
from crayfish_mm.data.records import Record
from crayfish_mm.detection.draw import draw_instances
from crayfish_mm.evaluation.figures import Panel, journal_figure, panel_photo, plot_panels
from crayfish_mm.evaluation.matching import mistakes
from crayfish_mm.evaluation.objects import Kind, Objects
from crayfish_mm.experiments.report.groups import Group, Variant
from crayfish_mm.experiments.report.runs import Run
from crayfish_mm.experiments.report.scores import evaluator_for
from crayfish_mm.experiments.report.summary import COMPARED
from crayfish_mm.workflows.evaluate import spread

Figures = Iterator[tuple[Path, str]]

_MAP = [key for key in COMPARED if "mAP" in key]
_OVERLAYS = 6
_PANELS_ACROSS = 5


def _style(index: int) -> dict[str, Any]:
    """A variant's colour and line, which are the same in every figure and can be told apart in print."""
    return {"color": f"C{index % 10}", "marker": "osD^vP*X<>h"[index % 11]}


def _legend(figure: Figure, names: Sequence[str], shown: Sequence[int]) -> None:
    handles = [Line2D([], [], **_style(index)) for index in shown]
    labels = [textwrap.fill(names[index], 28) for index in shown]
    figure.legend(handles, labels, loc="outside right upper", frameon=False, fontsize=9)


def plot_curves(path: Path, variants: Sequence[Variant]) -> Figures:
    logged = [{key for run in variant.runs for row in run.history for key in row} for variant in variants]
    if not (keys := [key for key in _MAP if any(key in each for each in logged)]):
        return
    rows = -(-len(keys) // 2)
    with journal_figure(path, 10.5, max(3.4 * rows, 0.3 * len(variants))) as figure:
        for axes, key in zip(figure.subplots(rows, 2).flat, keys, strict=False):
            for index, variant in enumerate(variants):
                curves = [{row["epoch"]: 100 * row[key] for row in run.history if key in row} for run in variant.runs]
                if curves := list(filter(None, curves)):
                    # A mean over fewer runs would jump where one of them stopped early.
                    epochs = sorted(set.intersection(*map(set, curves)))
                    for curve in curves if curves[1:] else ():
                        axes.plot(list(curve), list(curve.values()), color=_style(index)["color"], lw=0.6, alpha=0.35)
                    means = [np.mean([curve[epoch] for curve in curves]) for epoch in epochs]
                    axes.plot(epochs, means, markersize=4, markevery=max(len(epochs) // 10, 1), **_style(index))
            axes.set(xlabel="Epoch", ylabel=f"{COMPARED[key]} (%)", xlim=(0, None), ylim=(0, 1.03 * axes.get_ylim()[1]))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.grid(alpha=0.3)
        _legend(figure, [each.name for each in variants], [i for i, each in enumerate(logged) if each & set(keys)])
    yield path, "mAP on val during training: the mean over runs, and each run as a thin line."


def plot_speed(path: Path, group: Mapping[str, Any]) -> Figures:
    timed = {index: each for index, each in enumerate(group["variants"]) if "fps" in each["cost"]}
    keys = [key for key in ("bbox_mAP", "segm_mAP") if any(key in each["metrics"] for each in timed.values())]
    if not keys:
        return
    speeds = [each["cost"]["fps"] for each in timed.values()]
    with journal_figure(path, 4 * len(keys) + 2.5, max(3.6, 0.3 * len(timed))) as figure:
        for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
            for index, variant in timed.items():
                if score := variant["metrics"].get(key):
                    error = score["sd"] and 100 * score["sd"]
                    axes.errorbar(variant["cost"]["fps"], 100 * score["mean"], error, capsize=3, **_style(index))
            axes.set(xlabel="Images per second", ylabel=f"{COMPARED[key]} (%)")
            if max(speeds) > 10 * min(speeds):
                axes.set_xscale("log")
                axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
                axes.xaxis.set_major_formatter("{x:g}")
            else:  # From 0, so that the noise of a timing does not look like a gap.
                axes.set_xlim(0, 1.1 * max(speeds))
            axes.grid(alpha=0.3)
        _legend(figure, [each["name"] for each in group["variants"]], list(timed))
    yield path, f"Accuracy (mean ± sd) against speed. {group['speed']}"


def plot_overlays(folder: Path, group: Group, variants: Sequence[Variant]) -> Figures:
    """Each variant's first run, on images at even steps and on those where the variants differ most."""
    by_fold = []
    for fold in group.folds:
        usable = {each.name: [run for run in each.runs if run in fold.runs and run.found] for each in variants}
        by_fold.append((fold.records, {name: runs[0] for name, runs in usable.items() if runs}))
    records, runs = max(by_fold, key=lambda pair: len(pair[1]))
    if not runs:
        return
    kind: Kind = "segm" if all("segm" in run.kinds for run in runs.values()) else "bbox"
    judged = {name: list(_judged(run, records, kind)) for name, run in runs.items()}
    errors = np.array([[missed.sum() + false.sum() for *_, missed, false in each] for each in judged.values()])
    ranked = np.argsort(-(np.ptp(errors, axis=0) if len(runs) > 1 else errors[0]), kind="stable")
    even = spread(range(len(records)), _OVERLAYS // 2)
    reason = "where the variants differ most" if len(runs) > 1 else "with the most mistakes"
    chosen = dict.fromkeys(even, "taken at even steps through the split")
    chosen |= dict.fromkeys([index for index in ranked.tolist() if index not in even][: _OVERLAYS - len(even)], reason)

    colours = list(next(iter(runs.values())).stored["per_class"])
    for number, (index, why) in enumerate(chosen.items(), 1):
        photo, panels = panel_photo(records[index].source), list[Panel]()
        for name, run in runs.items():
            found, truth, missed, false = judged[name][index]
            classes = list(run.metrics["per_class"])
            if not panels:
                panels.append(Panel("Labels", _drawn(photo, truth.select(~truth.crowd), classes, colours, False), {}))
            marks = {"missed": truth.boxes[missed], "false alarm": found.boxes[false]}
            title = f"{name}\n{missed.sum()} missed, {false.sum()} false"
            panels.append(Panel(title, _drawn(photo, found, classes, colours, True), marks))
        across = -(-len(panels) // -(-len(panels) // _PANELS_ACROSS))
        plot_panels(path := folder / f"{number}.jpg", [panels[i : i + across] for i in range(0, len(panels), across)])
        matched = "masks" if kind == "segm" else "boxes"
        yield path, f"{records[index].name}, one of the images {why}. Mistakes are judged by {matched} at IoU 0.5."


def _judged(run: Run, records: Sequence[Record], kind: Kind) -> Iterator[tuple[Objects, Objects, Any, Any]]:
    """For each image: the predictions at the run's threshold, the labels, the misses and the false alarms."""
    evaluator = evaluator_for(run, records)
    for found, truth in zip(evaluator.counted(run.found or []), evaluator.truths, strict=True):
        sure = found.select(found.scores >= run.metrics["threshold"])
        yield sure, truth, *mistakes(sure, truth, kind)


def _drawn(photo: Photo, objects: Objects, classes: Sequence[str], colours: Sequence[str], scored: bool) -> Photo:
    pieces = [mask_to_pieces(*rle_window(rle["counts"], *rle["size"])) if rle else [] for rle in objects.rles]
    labels, scores = [classes[index] for index in objects.class_ids], list(objects.scores) if scored else None
    return replace(photo, pixels=draw_instances(photo, labels, objects.boxes, pieces, scores, colours))
