"""`crayfish heatmap`."""

import argparse
from pathlib import Path
from typing import Any

from crayfish_mm.cli.options import add_json


def add_to(commands: Any) -> None:
    parser = commands.add_parser("heatmap", help="show what models look at, side by side (Grad-CAM)")
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL", help="checkpoints")
    parser.add_argument("--images", required=True, metavar="P", help="an image, a folder, or labelled data")
    parser.add_argument("--out", type=Path, default=Path("heatmaps"), metavar="D", help="default: heatmaps")
    parser.add_argument("--names", nargs="+", metavar="NAME", help="a title for each model (default: its folder)")
    parser.add_argument("--limit", type=int, default=8, metavar="N", help="how many images, at even steps (default: 8)")
    parser.add_argument("--class", dest="label", metavar="NAME", help="show the heat of this class only")
    parser.add_argument("--layer", metavar="NAME", help="the module to look at, such as backbone (default: neck)")
    parser.add_argument("--pooled", action="store_true", help="average the gradients, as the original Grad-CAM does")
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    add_json(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from crayfish_mm.experiments.heatmap import write_heatmaps

    made = write_heatmaps(
        args.models, args.images, args.out, args.names, args.limit, args.layer, args.label, args.pooled, args.device
    )
    for warning in made["warnings"]:
        print(f"Warning: {warning}")
    print(f"Heat maps of {len(made['files']):,} of {made['of']:,} images written to {args.out}; see {made['sheet']}")
    return made
