"""`crayfish agree`."""

import argparse
from pathlib import Path
from typing import Any

from crayfish_mm.cli.fit import JOINING, add_joining, print_left_out
from crayfish_mm.cli.options import given


def add_to(commands: Any) -> None:
    parser = commands.add_parser("agree", help="compare the animals' table with your own measurements")
    add_joining(parser)
    about = "our field and your column, such as length=TL or sex=Sex"
    parser.add_argument(
        "--pair", type=_pair, nargs="+", action="extend", required=True, metavar="OURS=THEIRS", help=about
    )
    parser.add_argument("--out", type=Path, default=Path("agreement"), metavar="D", help="default: agreement")
    parser.set_defaults(run=run)


def _pair(text: str) -> tuple[str, str]:
    ours, _, theirs = text.partition("=")
    return ours, theirs or ours


def run(args: argparse.Namespace) -> dict[str, Any]:
    from crayfish_mm.workflows.agree import agree

    found = agree(args.animals, args.sheet, args.pair, args.out, **given(args, *JOINING))
    print_left_out(found["left_out"])
    for pair in found["pairs"]:
        print(f"{pair['ours']} against {pair['theirs']}, n = {pair['n']:,}")
        if "confusion" in pair:
            print(
                f"  {pair['answered']:,} answered; accuracy {_shown(pair['accuracy'])}, kappa {_shown(pair['kappa'])}"
            )
            for theirs, row in pair["confusion"].items():
                print(f"  {theirs} in the sheet: " + ", ".join(f"{count:,} {ours}" for ours, count in row.items()))
        else:
            low, high = pair["limits_of_agreement"]
            print(f"  Bias {pair['bias']:+.3g}, limits of agreement {low:+.3g} to {high:+.3g} {pair['unit'] or ''}")
            print(f"  RMSE {pair['rmse']:.3g}, concordance {_shown(pair['concordance'])}")
    print(f"Written to {found['out']}")
    return found


def _shown(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.3f}"
