"""Scores as text."""

from collections.abc import Mapping
from typing import Any

_COLUMNS = {"precision": "P", "recall": "R", "f1": "F1", "mAP_50": "mAP50", "mAP": "mAP50-95"}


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
                values = (row[f"{kind}_{key}"] for key in _COLUMNS)
                cells = "".join(f"{'-':>10}" if value is None else f"{value:10.3f}" for value in values)
                print(f"{name}{' ' * (width - cell_len(name))}  {row['instances']:9}{cells}")
    if "sex_confusion" in metrics:
        _print_sexing(metrics)
    for warning in metrics["warnings"]:
        print(f"Warning: {warning}")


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
