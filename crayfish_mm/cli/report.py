"""`crayfish report`."""

import argparse
from pathlib import Path
from typing import Any

from crayfish_mm.cli.options import add_device, add_json


def add_to(commands: Any) -> None:
    parser = commands.add_parser("report", help="turn runs into a paper's tables and figures")
    parser.add_argument(
        "folders", type=Path, nargs="+", metavar="D", help="sweeps, work directories, or folders of them"
    )
    parser.add_argument("--out", type=Path, metavar="D", help="default: report, or report_test, in the one D or here")
    parser.add_argument(
        "--split", choices=("val", "test"), default="val", help="default: val; use test once, at the end"
    )
    parser.add_argument("--baseline", metavar="NAME", help="the variant to measure gaps from (default: the first)")
    parser.add_argument("--data", metavar="P", help="where the runs' data is now, if it has moved")
    add_device(parser)
    add_json(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from crayfish_mm.experiments.report import report

    return report(args.folders, args.out, args.split, args.baseline, args.data, args.device, args.precision)
