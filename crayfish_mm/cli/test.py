"""`crayfish test`."""

import argparse
from pathlib import Path
from typing import Any

from crayfish_mm.cli.options import add_cfg_options, add_device, add_json, overrides
from crayfish_mm.cli.tables import print_scores


def add_to(commands: Any) -> None:
    parser = commands.add_parser("test", help="score a model on held-out images")
    parser.add_argument("config", nargs="?", metavar="CONFIG", help="use this config's model and label settings")
    parser.add_argument("model", type=Path, metavar="MODEL", help="a checkpoint")
    parser.add_argument("--data", metavar="P", help="a labelled folder or file (default: what it was trained on)")
    parser.add_argument("--split", choices=("val", "test"), help="default: test if there is one, else val")
    parser.add_argument("--out", type=Path, metavar="D", help="also write metrics.json, figures and overlays here")
    add_cfg_options(parser)
    add_device(parser)
    add_json(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from crayfish_mm.experiments.scoring import test

    changes = overrides(args, {"data": "data.root"})
    metrics = test(args.model, args.config, changes, args.split, args.out, args.device, args.precision)
    print_scores(metrics)
    return metrics
