"""`crayfish measure`."""

import argparse
from pathlib import Path
from typing import Any

from crayfish_mm.cli.options import MEASURING, add_cfg_options, add_json, add_measuring, add_views, given
from crayfish_mm.cli.predict import print_animals, require_readable
from crayfish_mm.inference.writers import DEFAULT_FORMATS


def add_to(commands: Any) -> None:
    parser = commands.add_parser("measure", help="make the animals' table from a labelled folder")
    parser.add_argument("data", metavar="P", help="a labelled folder or file")
    parser.add_argument("--out", type=Path, metavar="D", help="default: measurements, which keeps earlier results")
    parser.add_argument("--format", nargs="+", action="extend", choices=DEFAULT_FORMATS, help="default: all three")
    add_views(parser)
    add_measuring(parser)
    add_cfg_options(parser, "how to read the labels, such as data.read.group_id=animal")
    add_json(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from crayfish_mm.workflows.measure import measure

    read, out = dict(args.cfg_options), args.out or Path("measurements")
    formats = args.format or DEFAULT_FORMATS
    summary = measure(args.data, out, formats, args.views, read, keep_earlier=not args.out, **given(args, *MEASURING))
    unchecked = f", of which {count:,} have a model's unchecked labels" if (count := summary["model_labelled"]) else ""
    print(f"Images: {summary['images']:,}{unchecked}\nWritten to {out}")
    print_animals(summary)
    require_readable(summary)
    return summary
