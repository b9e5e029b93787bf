"""`crayfish test`."""

import argparse
from pathlib import Path
from typing import Any

from crayfish_mm.cli.options import add_cfg_options, add_device, add_json, given
from crayfish_mm.cli.tables import print_scores


def add_to(commands: Any) -> None:
    parser = commands.add_parser("test", help="score a model on held-out images")
    parser.add_argument("config", nargs="?", metavar="CONFIG", help="use this config's model and label settings")
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="a checkpoint, an export, or any tool's COCO predictions (.json)"
    )
    parser.add_argument("--data", metavar="P", help="a labelled folder or file (default: what it was trained on)")
    parser.add_argument("--split", choices=("val", "test"), help="default: test if there is one, else val")
    parser.add_argument("--out", type=Path, metavar="D", help="also write metrics.json, figures and overlays here")
    parser.add_argument("--conf", type=float, metavar="X", help="for predictions: the threshold chosen on val")
    add_cfg_options(parser)
    add_device(parser)
    add_json(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from crayfish_mm.workflows.evaluate import evaluate

    options = given(args, "data", "split", "config", "out", "conf", "device", "precision")
    metrics = evaluate(args.model, cfg_options=dict(args.cfg_options), **options)
    print_scores(metrics)
    if metrics.get("threshold_from") == "default":
        print("\nWith no predictions for val, the threshold is a default; set it with --conf. It plays no part in mAP.")
    return metrics
