"""`crayfish label`."""

import argparse
from pathlib import Path
from typing import Any

from crayfish_mm.cli.options import add_cfg_options, add_device, add_json, given
from crayfish_mm.cli.predict import print_label_counts, require_readable

_NAMED = 5


def add_to(commands: Any) -> None:
    parser = commands.add_parser("label", help="write pre-labels beside photographs, and say which to check first")
    parser.add_argument(
        "data", type=Path, metavar="P", help="a folder of photographs, with or without some labels; or a video"
    )
    parser.add_argument(
        "--model", metavar="starter|auto|MODEL", help="default: auto, which learns the folder's labels, if it has some"
    )
    parser.add_argument(
        "--classes",
        nargs="+",
        default=(),
        metavar="NAME",
        help="only these; one such as `crayfish` gives whole animals",
    )
    parser.add_argument("--conf", type=float, metavar="X", help="the lowest score (default: the model's own)")
    parser.add_argument("--no-sam", dest="sam", action="store_false", help="quicker: no SAM, for edges or for boxes")
    parser.add_argument("--keep-boxes", action="store_true", help="do not turn your boxes into outlines")
    parser.add_argument("--page", type=Path, metavar="FILE", help="the page of what to check (default: in the cache)")
    parser.add_argument(
        "--frames", type=int, default=50, metavar="N", help="the most to take from a video (default: 50)"
    )
    add_cfg_options(parser, "how to read the labels, such as data.read.empty=skip")
    add_device(parser)
    add_json(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from crayfish_mm.workflows.label import label

    options = given(args, "classes", "conf", "sam", "keep_boxes", "page", "frames", "device", "precision")
    summary = label(args.data, args.model, cfg_options=dict(args.cfg_options), **options)
    if summary["outlined"]:
        print(f"Your boxes or points became outlines in {summary['outlined']:,} files; the old files end in .bak")
    print_label_counts(summary)
    print(f"Checked: {summary['checked']:,}. To check: {len(summary['to_check']):,}")
    if summary["to_check"]:
        print(f"Open the folder in LabelMe or X-AnyLabeling, and begin with {', '.join(summary['to_check'][:_NAMED])}")
        print(f"All of them, in order: {summary['page']}")
    require_readable(summary)
    return summary
