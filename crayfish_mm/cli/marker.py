"""`crayfish marker`."""

import argparse
from pathlib import Path
from typing import Any


def add_to(commands: Any) -> None:
    parser = commands.add_parser("marker", help="write a sheet of markers to print, which give photographs their scale")
    parser.add_argument("--mm", type=float, default=40, metavar="X", help="the side of each black square (default: 40)")
    parser.add_argument("--out", type=Path, default=Path("marker.pdf"), metavar="FILE", help="default: marker.pdf")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from crayfish_mm.animals.marker_sheet import write_sheet

    write_sheet(args.out, args.mm)
    print(f"Wrote {args.out}. Print it at 100%, check its bar with a ruler, and give --marker-mm {args.mm:g}")
