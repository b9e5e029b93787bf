"""`crayfish bench`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from crayfish_mm.cli.options import add_device, add_json, add_threads


def add_to(commands: Any) -> None:
    parser = commands.add_parser("bench", help="time each stage of a prediction on this machine")
    parser.add_argument("model", type=Path, metavar="MODEL", help="a checkpoint or an export")
    parser.add_argument("source", type=Path, nargs="?", metavar="SOURCE", help="an image or a folder of them")
    parser.add_argument("--runs", type=int, default=100, metavar="N", help="default: 100")
    parser.add_argument("--masks", choices=("polygons", "rle"), default="polygons", help="default: polygons")
    parser.add_argument("--conf", type=float, metavar="X", help="the lowest score (default: the one chosen on val)")
    parser.add_argument("--max-det", type=int, metavar="N", help="the most instances per image (default: all)")
    add_device(parser)
    add_threads(parser)
    add_json(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from crayfish_mm.inference.predictor import Predictor
    from crayfish_mm.workflows.bench import bench

    predictor = Predictor(args.model, args.conf, args.max_det, args.device, args.precision, args.threads)
    report = bench(predictor, args.source, args.runs, args.masks)
    print(f"{report['backend']}; {report['img_size']} px; {report['instances']:.1f} instances per image")
    print(f"\n{'ms':12}{'p50':>9}{'p95':>9}")
    for stage, row in report["ms"].items():
        print(f"{stage:12}{row['p50']:9.1f}{row['p95']:9.1f}")
    print(f"\n{report['fps']:.1f} images a second; peak memory {report['peak_memory_mb'] or '?'} MB")
    for reason in report["truncated"]:
        print(f"warning: {reason}", file=sys.stderr)
    if args.source is None:
        print("This was a synthetic 1280x960 JPEG without animals. Give your own images to time their masks too.")
    return report
