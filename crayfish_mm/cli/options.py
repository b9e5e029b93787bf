"""Arguments that several commands share."""

import argparse
import ast
from pathlib import Path
from typing import Any


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document, and all else to standard error")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    precisions = ("auto", "bf16", "float32")
    parser.add_argument("--precision", default="auto", choices=precisions, help="auto: bfloat16 where it is native")


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, metavar="N", help="CPU threads (default: a thread for each core)")


def add_zoom(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--zoom", type=float, metavar="X", help="times the model's input size (default: found by itself)"
    )


def add_views(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--views", metavar="REGEX", help="finds the animal's name in each of its images, such as '(.+)_'"
    )


_SCALES = ("mm_per_pixel", "marker_mm", "marker_photo", "ruler", "scale_sheet", "scale_column")
MEASURING = (*_SCALES, "sex_model", "anatomy", "estimate", "grades")


def add_measuring(parser: argparse.ArgumentParser) -> None:
    """The options that `MEASURING` names."""
    add = parser.add_argument_group("millimetres (one way at a time)").add_argument
    add("--marker-mm", type=float, metavar="X", help="the black square's side, of the markers in each picture")
    add("--marker-photo", type=Path, metavar="FILE", help="for a fixed camera: the one picture that has the markers")
    add("--mm-per-pixel", type=float, metavar="X", help="one scale for all pictures")
    add("--ruler", type=float, nargs="?", const=True, metavar="MM", help="from a LabelMe line such as `ruler 50 mm`")
    add("--scale-sheet", type=Path, metavar="S", help="a sheet with each image's millimetres per pixel")
    add("--scale-column", metavar="NAME", help="its column (default: mm_per_pixel)")
    add = parser.add_argument_group("more about each animal").add_argument
    add("--sex-model", type=Path, metavar="MODEL", help="a second model, which finds gonads")
    add("--anatomy", metavar="TEXT", help="another animal's parts, such as 'head, body, tail + fin'; or whole")
    add("--estimate", type=Path, nargs="+", action="extend", metavar="FILE", help="formulas from `crayfish fit`")
    add("--grades", type=Path, metavar="FILE", help="a YAML file of rules")


def add_cfg_options(
    parser: argparse.ArgumentParser, about: str = "change config keys, such as model.scale=s or optimizer.lr=0.002"
) -> None:
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        type=_key_and_value,
        metavar="KEY=VALUE",
        help=about,
    )


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """These options by name, as keyword arguments for the function that does the command's work."""
    return {name: getattr(args, name) for name in names}


def _key_and_value(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    words = {"true": True, "false": False, "none": None}
    try:
        return key, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return key, words.get(value.lower(), value)
