"""Scores as text."""

from collections.abc import Mapping
from typing import Any

_COLUMNS = {"precision": "P", "recall": "R", "f1": "F1", "mAP_50": "mAP50", "mAP_75": "mAP75", "mAP": "mAP50-95"}
_SIZES = {"s": "small", "m": "medium", "l": "large"}


def print_scores(metrics: Mapping[str, Any]) -> None:
    from rich.cells import cell_len

    total = sum(row["instances"] for row in metrics["per_class"].values())
    rows = [("all", {**metrics, "instances": total}), *metrics["per_class"].items()]
    width = max(8, *(cell_len(name) for name, _ in rows))
    threshold = f"{metrics['threshold']:g} (from {metrics.get('threshold_from', 'val')})"
    print(f"\n{metrics['split']}: {metrics['images']} images; P, R and F1 at score {threshold}")
    for kind, title in (("bbox", "Boxes"), ("segm", "Masks")):
        if f"{kind}_mAP" in metrics:
            print(f"\n{title:{width}}  instances" + "".join(f"{heading:>10}" for heading in _COLUMNS.values()))
            for name, row in rows:
                cells = "".join(f"{_figure(row[f'{kind}_{key}']):>10}" for key in _COLUMNS)
                print(f"{name}{' ' * (width - cell_len(name))}  {row['instances']:9}{cells}")
            sizes = ", ".join(f"{word} {_figure(metrics[f'{kind}_mAP_{size}'])}" for size, word in _SIZES.items())
            print(f"mAP50-95 by size: {sizes}. Average recall: {_figure(metrics[f'{kind}_AR'])}")
    if "sex_confusion" in metrics:
        _print_sexing(metrics)
    _print_warnings(metrics)


def print_unscored(metrics: Mapping[str, Any]) -> None:
    """For a run without a val."""
    print(f"\nThe confidence threshold is the default, {metrics['threshold']:g}.")
    if agreed := metrics.get("teacher_agreement"):
        classes = ", ".join(f"{name} {_figure(f1)}" for name, f1 in agreed["f1_per_class"].items())
        print(f"Agreement with the teacher on {agreed['images']} unseen images: F1 {agreed['f1']:.3f} ({classes})")
    _print_warnings(metrics)


def _print_warnings(metrics: Mapping[str, Any]) -> None:
    for warning in metrics["warnings"]:
        print(f"Warning: {warning}")


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _print_sexing(metrics: Mapping[str, Any]) -> None:
    accuracy, undetermined = (
        "-" if metrics[key] is None else f"{metrics[key]:.1%}" for key in ("sex_accuracy", "sex_undetermined")
    )
    print(
        f"\nSex of {metrics['sex_animals']} animals: {accuracy} of answers right, {undetermined} undetermined or "
        f"missed; {metrics['sex_spurious']} animals found that are not there"
    )
    confusion = metrics["sex_confusion"]
    print(f"{'True':8}" + "".join(f"{answer:>14}" for answer in confusion["female"]))
    for true, answers in confusion.items():
        print(f"{true:8}" + "".join(f"{count:14}" for count in answers.values()))
