"""`crayfish trust`."""

import argparse
from pathlib import Path
from typing import Any

from crayfish_mm.cli.options import add_json


def add_to(commands: Any) -> None:
    parser = commands.add_parser("trust", help="let a checkpoint run the Python modules that it names")
    parser.add_argument("checkpoint", type=Path, metavar="CKPT")
    add_json(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from crayfish_mm.training.checkpoints import Checkpoint
    from crayfish_mm.training.settings import Settings

    trusted = Settings.of(Checkpoint.read(args.checkpoint).card.config).custom_imports.trust()
    for name, place in trusted.items():
        print(f"Checkpoints may now run {name} ({place}), until it is changed or moved.")
    if not trusted:
        print(f"{args.checkpoint} names no Python module of its own, so it needs no trust.")
    return {"trusted": {name: str(place) for name, place in trusted.items()}}
