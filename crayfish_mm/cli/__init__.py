"""The `crayfish` command: arguments and printing only. Heavy imports happen inside each command."""

import argparse
import gc
import io
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from importlib import import_module
from typing import NoReturn

from crayfish_mm import __version__
from crayfish_mm.common.errors import CrayfishError, suggest

# Each module has `add_to(commands)`, which adds its parser with a default `run(args)`. `run` prints for people, and
# returns the document that `--json` prints instead.
_COMMANDS = (
    "demo",
    "label",
    "train",
    "test",
    "predict",
    "measure",
    "marker",
    "fit",
    "agree",
    "stream",
    "export",
    "bench",
    "info",
    "trust",
    "sweep",
    "report",
    "heatmap",
    "data",
)


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(argv)
    # Before torch loads. By default its threads spin so long that one other busy program slows training tenfold.
    os.environ.setdefault("GOMP_SPINCOUNT", "20000")
    # Importing torch makes half a million objects that never die. Full collections would walk them all, time after
    # time. The one at exit must run, or Triton prints a page of leak warnings.
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class may be named in a script that the terminal lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    as_json = getattr(args, "json", False)
    try:
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            document = args.run(args)
    except (CrayfishError, OSError) as error:
        print(_without_credentials(f"crayfish: error: {error}"), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    if as_json and document is not None:  # Of several training processes, only the first has one.
        print(json.dumps(document, indent=2))
    return 0


class _Parser(argparse.ArgumentParser):
    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        super().exit(status, message and _without_credentials(message))


def _without_credentials(message: str) -> str:
    """A camera's address in the wrong place is quoted back, as text or as a path, and service logs keep errors."""
    return re.sub(r"(?<=\w\w):/+\S*@\S*", "://...", message)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="crayfish", description="Segment crayfish parts and sex crayfish.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMANDS:
        import_module(f"{__name__}.{name}").add_to(commands)
    for each in _parsers(parser):
        each.allow_abbrev = False
        each.set_defaults(options=[option for action in each._actions for option in action.option_strings])
    args, unknown = parser.parse_known_args(argv)
    if unknown:
        parser.exit(2, f"crayfish: error: unknown argument {unknown[0]!r}. {suggest(unknown[0], args.options)}\n")
    args.words = sys.argv[1:] if argv is None else argv
    return args


def _parsers(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for child in action.choices.values():
                yield from _parsers(child)
