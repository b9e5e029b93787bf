"""Arguments that several commands share."""

import argparse
import ast
from typing import Any


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document, and all else to standard error")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    precisions = ("auto", "bf16", "float32")
    parser.add_argument("--precision", default="auto", choices=precisions, help="auto: bfloat16 where it is native")


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, metavar="N", help="CPU threads (default: a thread for each core)")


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
