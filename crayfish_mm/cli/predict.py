"""`crayfish predict`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from crayfish_mm.cli.options import (
    MEASURING,
    add_device,
    add_json,
    add_measuring,
    add_threads,
    add_views,
    add_zoom,
    given,
)
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.inference.writers import DEFAULT_FORMATS, FORMATS

_ANIMAL_COUNTS = {"found": "Animals", "doubtful": "in doubt", "missing_claws": "with a claw missing"}
_LABEL_COUNTS = {
    "labels_written": "Pre-labels: {:,}. None is scored against until you change its shapes or tick its flag `checked`",
    "labels_kept": "{:,} label files may hold a person's work, and are unchanged",
    "labels_copied": "{:,} of the replaced pre-labels had notes or came from version 0.2.0; their copies end in .bak",
    "labels_renamed": "warning: {:,} images share their name with another, so their pre-labels have names such as "
    "x.png.json. LabelMe cannot tell such images apart: rename them and predict again before you correct them",
}


def add_to(commands: Any) -> None:
    parser = commands.add_parser("predict", help="run a model on images")
    parser.add_argument("model", type=Path, metavar="MODEL", help="starter, a checkpoint or an export")
    parser.add_argument(
        "sources", type=Path, nargs="+", metavar="SOURCE", help="images, folders of them, or one COCO file"
    )
    parser.add_argument("--out", type=Path, metavar="D", help="default: predictions, which keeps earlier results")
    parser.add_argument("--conf", type=float, metavar="X", help="the lowest score (default: the one chosen on val)")
    parser.add_argument("--max-det", type=int, metavar="N", help="the most instances per image (default: all)")
    parser.add_argument("--format", nargs="+", action="extend", choices=FORMATS, help="default: jsonl csv overlay")
    add_views(parser)
    add_measuring(parser)
    add_zoom(parser)
    add_device(parser)
    add_threads(parser)
    add_json(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from crayfish_mm.inference.predictor import Predictor
    from crayfish_mm.workflows.predict import predict_sources

    predictor = Predictor(
        args.model, **given(args, "conf", "max_det", "device", "precision", "threads", "zoom", *MEASURING)
    )
    formats = args.format or DEFAULT_FORMATS
    out = args.out or Path("predictions")
    summary = predict_sources(predictor, args.sources, out, formats, args.views, keep_earlier=not args.out)
    counts = ", ".join(f"{name} {count:,}" for name, count in summary["instances"].items())
    print(f"Images: {summary['images']:,}. At score {predictor.conf:g} or more: {counts}\nWritten to {out}")
    print_animals(summary)
    print_label_counts(summary)
    _warn(summary["truncated"], "are truncated")
    require_readable(summary)
    return summary


def print_animals(summary: dict[str, Any]) -> None:
    if "earlier" in summary:
        print(f"The results that were there are now in {summary['earlier']}")
    if animals := summary.get("animals"):
        print("; ".join(f"{words}: {animals[key]:,}" for key, words in _ANIMAL_COUNTS.items() if key in animals))
    if ratio := summary.get("sex_ratio"):
        print(f"Sexes: {ratio['female']:,} female, {ratio['male']:,} male, {ratio['undetermined']:,} undetermined")
        if ratio["interval"]:
            low, high = ratio["interval"]
            print(f"Female share: {ratio['female_share']:.1%} (95% interval {low:.1%} to {high:.1%})")
    if grades := summary.get("grades"):
        print("Grades: " + ", ".join(f"{grade} {count:,}" for grade, count in grades.items()))
    _warn(summary.get("without_scale", {}), "have no sizes")


def _warn(reasons: dict[str, str], what: str) -> None:
    """One line for each reason. `reasons` are by image."""
    for reason in dict.fromkeys(reasons.values()):
        images = [image for image, why in reasons.items() if why == reason]
        print(f"warning: {len(images):,} of the images, such as {images[0]}, {what}: {reason}", file=sys.stderr)


def print_label_counts(summary: dict[str, Any]) -> None:
    for key, sentence in _LABEL_COUNTS.items():
        if summary.get(key):
            print(sentence.format(summary[key]))


def require_readable(summary: dict[str, Any]) -> None:
    if failed := summary["unreadable"]:
        raise CrayfishError("\n".join([f"{len(failed):,} images could not be read:", *failed[:10]]))
