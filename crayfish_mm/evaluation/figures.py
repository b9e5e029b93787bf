"""A run's figures, and the means of drawing any figure."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager, patheffects
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from crayfish_mm.common.files import replacing
from crayfish_mm.common.images import ImageSource, Photo, read_image
from crayfish_mm.detection.draw import font_path
from crayfish_mm.detection.resize import ResizePlan
from crayfish_mm.evaluation.average_precision import RECALLS
from crayfish_mm.evaluation.evaluator import Scores

KINDS = {"bbox": "Boxes", "segm": "Masks"}
MAP_NAMES = {
    "bbox_mAP_50": "Box mAP50",
    "bbox_mAP": "Box mAP50-95",
    "segm_mAP_50": "Mask mAP50",
    "segm_mAP": "Mask mAP50-95",
}
JOURNAL_DPI = 300
_LOSS_WORDS = {"cls": "class", "bbox": "box", "dfl": "box side", "dn": "denoising", "aux": "auxiliary"}
_MOST_CLASSES_NAMED = 20
_PANEL_PIXELS, _PANEL_INCHES = 640, 3.2
_MARKS = {"true box": ("white", "-"), "missed": ("red", "-"), "false alarm": ("white", (0, (2, 1.5)))}


@contextmanager
def plain_text() -> Iterator[None]:
    """Names are drawn as typed: in any script, and never as mathematics."""
    font_manager.fontManager.addfont(font_path())
    families = ["DejaVu Sans", font_manager.FontProperties(fname=font_path()).get_name()]
    with matplotlib.rc_context({"font.family": families, "text.parse_math": False, "text.usetex": False}):
        yield


@contextmanager
def drawing(path: Path, width: float, height: float, dpi: int) -> Iterator[Figure]:
    """A figure of this size in inches, saved in the format that `path` names."""
    with plain_text():
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        options = {"pil_kwargs": {"quality": 93}} if path.suffix == ".jpg" else {}
        with replacing(path) as partial:
            figure.savefig(partial, format=path.suffix[1:], dpi=dpi, **options)  # type: ignore[arg-type]


@contextmanager
def journal_figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """As `drawing`, at 300 dpi and also as a PDF beside it. Several panels get letters."""
    with drawing(path, width, height, JOURNAL_DPI) as figure:
        yield figure
        panels = [axes for axes in figure.axes if axes.get_label() != "<colorbar>" and axes.has_data()]
        for letter, axes in zip(ascii_lowercase, panels if panels[1:] else (), strict=False):
            axes.set_title(letter, loc="left", fontweight="bold", fontfamily="DejaVu Sans")
        with replacing(path.with_suffix(".pdf")) as partial:
            figure.savefig(partial, format="pdf", metadata={"CreationDate": None})


def metric_words(key: str) -> str:
    """`Mask mAP50` for `segm_mAP_50`, and `Box loss` for `loss_box`."""
    if key in MAP_NAMES:
        return MAP_NAMES[key]
    words = [_LOSS_WORDS.get(word, word) for word in key.split("_") if word != "loss"]
    return " ".join([*(words or ["total"]), "loss"]).capitalize()


@contextmanager
def _figure(path: Path, panels: int, size: float = 4.5) -> Iterator[Sequence[Any]]:
    with drawing(path, 1.15 * size * panels, size, dpi=130) as figure:
        yield list(figure.subplots(1, panels, squeeze=False)[0])


@dataclass(frozen=True)
class Panel:
    """A picture with boxes on it. `marks` are (n, 4) xyxy in pixels of the original, by what they mean."""

    title: str
    photo: Photo
    marks: Mapping[str, ArrayLike]


def panel_photo(source: ImageSource) -> Photo:
    """An image at the size that a panel shows it."""
    photo = read_image(source, _PANEL_PIXELS)
    plan = ResizePlan.fit(photo.width, photo.height, _PANEL_PIXELS, "letterbox")
    return Photo(plan.resize(photo.pixels), photo.width, photo.height)


def plot_panels(path: Path, rows: Sequence[Sequence[Panel]], heat: str | None = None) -> None:
    """Pictures side by side, with a key to their marks. `heat` names the colour map of a colour bar."""
    columns = max(map(len, rows))
    heights = [np.clip(row[0].photo.height / row[0].photo.width, 0.3, 1.6) * _PANEL_INCHES for row in rows]
    titles = [[textwrap.fill(line, 42) for line in panel.title.splitlines()] for row in rows for panel in row]
    text = 0.17 * max("\n".join(lines).count("\n") + 1 for lines in titles) * sum(bool(row[0].title) for row in rows)
    with drawing(path, columns * _PANEL_INCHES, sum(heights) + text + 0.4, JOURNAL_DPI) as figure:
        grid = figure.add_gridspec(len(rows), columns, height_ratios=heights, hspace=0, wspace=0)
        places = [grid[down, across] for down, row in enumerate(rows) for across in range(len(row))]
        key = {}
        for place, panel, title in zip(places, (panel for row in rows for panel in row), titles, strict=True):
            axes = figure.add_subplot(place)
            axes.imshow(panel.photo.pixels, extent=(0, panel.photo.width, panel.photo.height, 0))
            axes.set_title("\n".join(title), fontsize=9)
            axes.set_axis_off()
            for meaning, boxes in panel.marks.items():
                key[meaning] = _mark(meaning, (0, 0, 1, 1))
                for box in np.reshape(boxes, (-1, 4)):
                    axes.add_artist(_mark(meaning, box))
        for letter, axes in zip(ascii_lowercase, figure.axes if figure.axes[1:] else (), strict=False):
            tag = dict(facecolor="white", edgecolor="none", pad=2)
            axes.text(
                0.02,
                0.97,
                letter,
                transform=axes.transAxes,
                va="top",
                fontweight="bold",
                fontfamily="DejaVu Sans",
                bbox=tag,
            )
        if heat:
            colours = ScalarMappable(Normalize(0, 1), heat)
            figure.colorbar(colours, ax=figure.axes, label="Relative heat", shrink=0.9 / len(rows), pad=0.01)
        if key:
            figure.legend(key.values(), key, loc="outside lower center", ncols=len(key), frameon=False, fontsize=9)


def _mark(meaning: str, box: Sequence[float]) -> Rectangle:
    """A box with a dark edge, which keeps it visible on any background."""
    (x1, y1, x2, y2), (colour, dashes) = box, _MARKS[meaning]
    width = 0.6 if meaning == "true box" else 1.3
    edge = [patheffects.withStroke(linewidth=width + 0.8, foreground="black")]
    return Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, ec=colour, ls=dashes, lw=width, path_effects=edge)


def plot_history(path: Path, history: Sequence[Mapping[str, float]]) -> None:
    shown = [("Training loss", "loss"), ("Validation AP", "mAP(_50)?$")][: 1 + any("fitness" in row for row in history)]
    with _figure(path, len(shown)) as panels:
        for axes, (title, pattern) in zip(panels, shown, strict=True):
            for name in (name for name in max(history, key=len) if re.search(pattern, name)):
                rows = [row for row in history if name in row]
                axes.plot(
                    [row["epoch"] for row in rows],
                    [row[name] for row in rows],
                    ".-",
                    markersize=3,
                    label=metric_words(name),
                )
            axes.set(title=title, xlabel="Epoch", ylim=(0, None if pattern == "loss" else 1))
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
                title=f"{KINDS[kind]} at IoU 0.5", xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02)
            )
            axes.grid(alpha=0.3)


def plot_confusion(path: Path, metrics: Mapping[str, Any]) -> None:
    counts, names = np.array(metrics["confusion"]), list(metrics["per_class"])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    with _figure(path, 1, size=min(4 + 0.3 * len(names), 20)) as (axes,):
        axes.figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), label="Share of the row", shrink=0.7)
        axes.set_xticks(range(len(counts)), [*names, "(missed)"], rotation=45, ha="right")
        axes.set_yticks(range(len(counts)), [*names, "(nothing)"])
        axes.set(title=f"Score {metrics['threshold']:g} or more, IoU 0.5", xlabel="Predicted", ylabel="True")
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour)
