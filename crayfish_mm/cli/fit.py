"""`crayfish fit`."""

import argparse
from pathlib import Path
from typing import Any

from crayfish_mm.cli.options import add_json, add_views, given

JOINING = ("key", "views", "keep_doubtful")
_LISTED = 8


def add_to(commands: Any) -> None:
    parser = commands.add_parser("fit", help="learn a column of your sheet, such as weight, from the measurements")
    add_joining(parser)
    parser.add_argument("--column", required=True, metavar="NAME", help="the sheet's column to learn")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the formula, for --estimate")
    parser.add_argument("--name", metavar="NAME", help="the estimate's field (default: as --column)")
    parser.add_argument("--using", nargs="+", metavar="FIELD", help="the measurements (default: those that help)")
    parser.set_defaults(run=run)


def add_joining(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("animals", type=Path, metavar="ANIMALS.csv", help="from `crayfish predict` or `measure`")
    parser.add_argument("--sheet", type=Path, required=True, metavar="S", help="your own CSV or Excel file")
    parser.add_argument("--key", metavar="NAME", help="its column of images or animals (default: found by itself)")
    parser.add_argument("--keep-doubtful", action="store_true", help="also use the animals that have doubts")
    add_views(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from crayfish_mm.workflows.fit import fit

    found = fit(**given(args, "animals", "sheet", "column", "out", "name", "using", *JOINING))
    print_left_out(found["left_out"])
    errors, unit = found["validation"], f" {found['value_unit']}" if found["value_unit"] else ""
    terms = [f"ln({term['field']})" if term["log"] else term["field"] for term in found["terms"]]
    constant, *factors = found["coefficients"]
    left = f"ln({found['name']})" if found["log"] else found["name"]
    formula = f"{left} = {constant:.4g}" + "".join(
        f" {factor:+.4g} {term}" for factor, term in zip(factors, terms, strict=True)
    )
    print(f"{formula}, with sizes in {found['unit']}")
    relative = "" if errors["mean_relative_error"] is None else f" ({errors['mean_relative_error']:.1%})"
    print(
        f"Cross-validated on {errors['animals']:,} animals: mean error {errors['mean_error']:.3g}{unit}{relative}, "
        f"RMSE {errors['rmse']:.3g}{unit}. The 95% intervals cover {errors['coverage']:.0%}."
    )
    if found["unit"] == "px":
        print("The sizes are in pixels, so this holds only for that camera, at that distance and resolution.")
    print(f"Wrote {found['out']} and {found['figure']}")
    return found


def print_left_out(left_out: dict[str, list[str]]) -> None:
    for reason, names in left_out.items():
        more = ", ... (--json lists all)" if names[_LISTED:] else ""
        print(f"Left out, {reason}: {len(names):,}. {', '.join(names[:_LISTED])}{more}")
