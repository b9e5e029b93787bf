"""`crayfish export`."""

import argparse
from pathlib import Path
from typing import Any

from crayfish_mm.cli.options import add_json, given

_NOTABLE_DROP = 0.01


def add_to(commands: Any) -> None:
    parser = commands.add_parser("export", help="write a checkpoint as an ONNX or OpenVINO model, and check it")
    parser.add_argument("checkpoint", type=Path, metavar="CKPT")
    parser.add_argument("--out", type=Path, required=True, metavar="PATH", help="model.onnx, or model.xml for OpenVINO")
    parser.add_argument("--format", choices=("onnx", "openvino"), help="default: as --out ends")
    parser.add_argument("--int8", action="store_true", help="calibrate on train images, and report the change on val")
    parser.add_argument("--img-size", type=int, metavar="N", help="default: the size it was trained at")
    parser.add_argument("--data", metavar="P", help="a labelled folder or file (default: what it was trained on)")
    parser.add_argument(
        "--max-drop", type=float, default=0.1, metavar="X", help="fail if INT8 loses more mAP50-95 (default: 0.1)"
    )
    add_json(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from crayfish_mm.export.parity import words
    from crayfish_mm.workflows.export import export_model

    options = given(args, "format", "int8", "img_size", "data", "max_drop")
    report = export_model(args.checkpoint, args.out, **options).report
    print(f"In float, on non-square {report['parity']['images']} images, {words(report['parity'])}")
    if int8 := report["int8"]:
        print(f"INT8, calibrated on {int8['calibration_images']} images and scored on {int8['val_images']} others:")
        for name, row in int8["scores"].items():
            print(f"  {name}  {row['float']:.3f} -> {row['int8']:.3f} ({100 * row['change']:+.1f} points)")
        if any(row["change"] < -_NOTABLE_DROP for row in int8["scores"].values()):
            print("Warning: INT8 costs this model more than a point; a float export would not")
    print(f"Written to {' and '.join(report['files'])}")
    return report
