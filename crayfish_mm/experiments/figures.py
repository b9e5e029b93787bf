"""A run's figures."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from crayfish_mm.evaluation.average_precision import RECALLS
from crayfish_mm.evaluation.evaluator import Scores
from crayfish_mm.runtime.draw import font_path
from crayfish_mm.runtime.files import replacing

_KINDS = {"bbox": "Boxes", "segm": "Masks"}
_MOST_CLASSES_NAMED = 20


@contextmanager
def _figure(path: Path, panels: int, size: float = 4.5) -> Iterator[Sequence[Any]]:
    """Class names are drawn as typed: in any script, and never as mathematics."""
    font_manager.fontManager.addfont(font_path())
    families = ["DejaVu Sans", font_manager.FontProperties(fname=font_path()).get_name()]
    with matplotlib.rc_context({"font.family": families, "text.parse_math": False, "text.usetex": False}):
        figure = Figure(figsize=(1.15 * size * panels, size), layout="constrained")
        yield list(figure.subplots(1, panels, squeeze=False)[0])
        with replacing(path) as partial:
            figure.savefig(partial, format="png", dpi=130)


def plot_history(path: Path, history: Sequence[Mapping[str, float]]) -> None:
    with _figure(path, 2) as panels:
        for axes, title, word in zip(panels, ("Training loss", "Validation AP"), ("loss", "mAP"), strict=True):
            for name in (name for name in max(history, key=len) if word in name):
                rows = [row for row in history if name in row]
                axes.plot([row["epoch"] for row in rows], [row[name] for row in rows], ".-", markersize=3, label=name)
            axes.set(title=title, xlabel="Epoch", ylim=(0, 1 if word == "mAP" else None))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.grid(alpha=0.3)
            axes.legend()


def plot_precision_recall(path: Path, scores: Scores) -> None:
    with _figure(path, len(scores.curves)) as panels:
        for axes, (kind, curves) in zip(panels, scores.curves.items(), strict=True):
            named = dict(curves) if len(curves) <= _MOST_CLASSES_NAMED else {}
            lines = [axes.plot(RECALLS, curve)[0] for curve in named.values()]
            if len(curves) > 1:
                named["all classes"] = mean = np.mean(list(curves.values()), axis=0)
                lines += axes.plot(RECALLS, mean, color="black", linewidth=2.5)
            axes.legend(lines, [f"{name}: AP {curve.mean():.3f}" for name, curve in named.items()], loc="lower left")
            axes.set(
                title=f"{_KINDS[kind]} at IoU 0.5", xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02)
            )
            axes.grid(alpha=0.3)


def plot_confusion(path: Path, metrics: Mapping[str, Any]) -> None:
    counts, names = np.array(metrics["confusion"]), list(metrics["per_class"])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    with _figure(path, 1, size=min(4 + 0.3 * len(names), 20)) as (axes,):
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(counts)), [*names, "(missed)"], rotation=45, ha="right")
        axes.set_yticks(range(len(counts)), [*names, "(nothing)"])
        axes.set(title=f"Score {metrics['threshold']:g} or more, IoU 0.5", xlabel="Predicted", ylabel="True")
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour)
