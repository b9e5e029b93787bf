"""`crayfish demo`."""

import argparse
from typing import Any

from crayfish_mm.cli.options import add_json
from crayfish_mm.cli.train import train_and_print


def add_to(commands: Any) -> None:
    parser = commands.add_parser("demo", help="draw synthetic crayfish, then train on them, score and draw overlays")
    parser.add_argument("--work-dir", metavar="D", help="where results go (default: work_dirs/demo)")
    add_json(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> dict[str, Any] | None:
    from crayfish_mm.config import shipped_configs

    print("Training dhbc_fast from scratch on synthetic crayfish. This takes about two minutes on a CPU.", flush=True)
    config = shipped_configs() / "dhbc" / "dhbc_fast_demo.py"
    metrics = train_and_print(config, name="demo", work_dir=args.work_dir, resume=args.work_dir is not None)
    print("\nThese scores are for drawn crayfish. For your own: crayfish train configs/dhbc/dhbc_fast.py --data FOLDER")
    return metrics
