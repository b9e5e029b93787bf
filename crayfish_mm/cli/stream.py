"""`crayfish stream`."""

import argparse
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crayfish_mm.cli.options import MEASURING, add_device, add_measuring, add_threads, add_zoom, given
from crayfish_mm.cli.settings_file import read_settings
from crayfish_mm.common.errors import CrayfishError

if TYPE_CHECKING:
    from crayfish_mm.runtime.sources import Source

_LINE_OPTIONS = ["out", "append", "video", "every_frame", "region", "direction", "trigger", "gate", "rules", "max_age"]
_LINE_OPTIONS += ["mqtt", "modbus", "web", "keep", "keep_most"]


def add_to(commands: Any) -> None:
    parser = commands.add_parser("stream", help="follow the animals in a video or from a camera, and report each once")
    parser.add_argument("model", type=Path, metavar="MODEL", help="a checkpoint or an export")
    parser.add_argument("source", metavar="SOURCE", help="a video file, a camera's index, or an address (rtsp://...)")
    parser.add_argument("rest", nargs="*", help=argparse.SUPPRESS)  # Caught here, since argparse would quote them.
    parser.add_argument("--out", type=Path, metavar="FILE", help="the log: .jsonl or .csv (default: standard output)")
    parser.add_argument("--append", action="store_true", help="add to an existing --out")
    parser.add_argument("--video", type=Path, metavar="FILE", help="also write an annotated .mp4, .mkv or .mov")
    parser.add_argument("--every-frame", action="store_true", help="add a line for each frame, with what is in view")
    parser.add_argument("--conf", type=float, metavar="X", help="the lowest score (default: the one chosen on val)")
    parser.add_argument("--settings", type=Path, metavar="FILE", help="a YAML file with any of these options")
    _add_line(parser)
    add_measuring(parser)
    add_zoom(parser)
    parser.add_argument(
        "--timeout", type=float, default=5.0, metavar="S", help="a camera's silence that is an error (default: 5 s)"
    )
    parser.add_argument(
        "--retries", type=int, metavar="N", help="reconnections in a row (default: 2 at the start, then no limit)"
    )
    add_device(parser)
    add_threads(parser)
    parser.set_defaults(run=run, parser=parser)


def _add_line(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("decisions").add_argument
    add("--region", type=int, nargs=4, metavar=("X1", "Y1", "X2", "Y2"), help="the belt's part of the picture")
    add("--direction", choices=("left", "right", "up", "down"), help="of the belt's travel (default: found by itself)")
    add("--trigger", type=float, metavar="X", help="decide on each animal at this share of its way through the view")
    add("--gate", type=float, metavar="X", help="from the trigger to the gate: mm with a scale, and otherwise pixels")
    add("--rules", type=Path, metavar="FILE", help="a YAML file that says which animals go to which lane")
    add("--max-age", type=float, metavar="S", help="how long a decision lasts without --gate (default: 1 s)")
    add = parser.add_argument_group("outputs").add_argument
    add("--mqtt", metavar="mqtt://HOST:PORT/TOPIC", help="publish decisions; mqtts:// for TLS")
    add("--modbus", metavar="[HOST:]PORT", help="serve decisions to a PLC (default host: this computer only)")
    add("--web", metavar="[HOST:]PORT", help="the operator's page, /metrics and /health (default host: the same)")
    add("--keep", type=Path, metavar="D", help="save doubtful frames there, with pre-labels")
    add("--keep-most", type=int, metavar="N", help="the most pictures in that folder (default: 200)")


def run(args: argparse.Namespace) -> None:
    from crayfish_mm.animals.scale import checked_size
    from crayfish_mm.inference.predictor import Predictor
    from crayfish_mm.line.running import run_line
    from crayfish_mm.runtime.sources import may_hold_secret, open_source
    from crayfish_mm.runtime.video import check_new_video

    if args.settings:  # The command line wins.
        args.parser.set_defaults(**read_settings(args.settings, args.parser))
        args = args.parser.parse_args(args.words[1:])
    if args.rest or any(may_hold_secret(str(path)) for path in (args.model, args.out, args.video) if path):
        raise CrayfishError("give MODEL and then one SOURCE, which alone may be an address")
    checked_size(args.mm_per_pixel)
    if args.ruler or args.scale_sheet:
        raise CrayfishError("a stream's scale comes from --marker-mm, best with --marker-photo, or from --mm-per-pixel")
    if args.video:
        check_new_video(args.video)
        if args.out and args.out.resolve() == args.video.resolve():
            raise CrayfishError("--out and --video must be different files")
    source = open_source(args.source, args.timeout, args.retries)
    with redirect_stdout(sys.stderr):  # Some libraries print as they load.
        predictor = Predictor(
            args.model, args.conf, **given(args, "device", "precision", "threads", "zoom", *MEASURING)
        )

    with _stopping(source) as signals:
        options = {name: value for name, value in given(args, *_LINE_OPTIONS).items() if value is not None}
        end = run_line(predictor, source, **options)
    totals = ", ".join(f"{name} {end[name]:,}" for name in ("animals", "fragments", "frames", "dropped", "errors"))
    print(f"{end['reason'].capitalize()}: {totals}", file=sys.stderr)
    if end["uncertain"]:
        print(f"warning: the count is not sure; see the log's {end['uncertain']:,} `uncertain` lines", file=sys.stderr)
    if end["truncated"]:
        print(f"warning: {end['truncated']:,} frames were truncated, so animals may be uncounted", file=sys.stderr)
    if end["strays"] > max(end["animals"], 10):
        print(
            f"warning: {end['strays']:,} things were seen too briefly to count. The belt may move too far between "
            "frames; use a faster model or a wider view.",
            file=sys.stderr,
        )
    if signal.SIGINT in signals:
        raise KeyboardInterrupt
    if source.failure:
        raise CrayfishError(f"{source.name}: {source.failure}")


@contextmanager
def _stopping(source: "Source") -> Iterator[list[int]]:
    """Ctrl-C and SIGTERM end the source rather than the program, so that no line is cut or lost."""
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        source.stopped = True

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
