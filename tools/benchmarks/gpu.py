"""Every GPU figure, as Markdown: training speed, full schedules on the public data, and latency.

    python tools/benchmarks/gpu.py --out gpu_results --peer-python PEER_ENV/bin/python

Run it again after an interruption, and the training goes on. `--rehearse` shrinks everything to check the script
itself, on a CPU if there is no GPU; its figures mean nothing.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timing import median_ms

from crayfish_mm import Predictor
from crayfish_mm.training.hardware import device_name, pick_device

BATCH = 16
RUNS = {
    "dhbc/dhbc_n_paper.py": "shrimp",
    "scm_detr/scm_detr_r18_paper.py": "bccd",
    "dhbc/dhbc_fast.py": "shrimp",
    "scm_detr/scm_detr_fast.py": "bccd",
}


def output_of(*arguments: object) -> str:
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def training_speed(args: argparse.Namespace) -> Iterator[str]:
    """Ratios are to the first row: the peer if there is one, and otherwise our own plain path."""
    models = ["dhbc_fast"] if args.rehearse else ["dhbc_n_eager_float32", "dhbc_n", "yolo11n_seg", "dhbc_fast"]
    options = ["--img-size", 64, "--epochs", 2] if args.rehearse else ["--img-size", 640, "--epochs", 6]
    options += ["--peer-python", args.peer_python] if args.peer_python else []
    script = Path(__file__).with_name("train_speed.py")
    yield f"```\n{output_of(script, '--data', args.data / 'shrimp', *options, '--models', *models)}```"


def full_schedules(args: argparse.Namespace) -> Iterator[str]:
    yield "| Config | Data | Epochs | Box AP50-95 | Mask AP50-95 | Minutes |\n|---|---|---|---|---|---|"
    for config, data in RUNS.items():
        options = ["--data", args.data / data, "--work-dir", args.out / Path(config).stem, "--resume", "--json"]
        options += ["--epochs", 1, "--img-size", 64, "--batch-size", 32] if args.rehearse else []
        scores = json.loads(output_of("-m", "crayfish_mm", "train", f"configs/{config}", *options))
        box, mask = (f"{scores[key]:.3f}" if key in scores else "" for key in ("bbox_mAP", "segm_mAP"))
        yield f"| `{config}` | {data} | {scores['epochs']} | {box} | {mask} | {scores['train_seconds'] / 60:.1f} |"


def latency(args: argparse.Namespace) -> Iterator[str]:
    """Of the models just trained, to 20 polygons or boxes. Results are arrays, so each call has waited for the GPU."""
    yield (
        f"| Median ms | Network, no CUDA graph | Network | Frame to result | Per frame of {BATCH} |"
        + "\n|"
        + "---|" * 5
    )
    frame = np.asarray(Image.open(min((args.data / "shrimp/val/images").iterdir())).convert("RGB"))
    for config in RUNS:
        times = latencies(args.out / Path(config).stem / "best.ckpt", frame, 2 if args.rehearse else 40)
        yield f"| `{config}` | " + " | ".join(f"{ms:.2f}" for ms in times) + " |"


def latencies(model: Path, frame: np.ndarray, repeats: int) -> list[float]:
    """The network's times include the copies to and from the GPU."""
    timed = partial(median_ms, warm_ups=repeats // 4, repeats=repeats - repeats // 4)
    graphed, eager = (Predictor(model, conf=0, max_det=20) for _ in range(2))
    eager.network.detector.graphable = False
    frame = np.asarray(Image.fromarray(frame).resize((graphed.card.img_size,) * 2))
    return [
        timed(lambda: eager.network(frame)),
        timed(lambda: graphed.network(frame)),
        timed(lambda: graphed(frame).polygons),
        timed(lambda: [result.polygons for result in graphed.batch([frame] * BATCH)]) / BATCH,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="for the runs and results.md")
    parser.add_argument("--data", type=Path, default=Path(os.environ.get("CRAYFISH_DATA", ".")))
    parser.add_argument("--peer-python", help="an interpreter that has ultralytics")
    parser.add_argument("--rehearse", action="store_true")
    args = parser.parse_args()
    device = pick_device("auto")
    if device.type != "cuda" and not args.rehearse:
        sys.exit("torch can use no GPU")
    args.out.mkdir(parents=True, exist_ok=True)
    with (args.out / "results.md").open("w", buffering=1) as results:
        print(f"{'A rehearsal on ' * args.rehearse}{device_name(device)}, torch {torch.__version__}", file=results)
        for section in (training_speed, full_schedules, latency):
            print(f"\n### {section.__name__.replace('_', ' ').capitalize()}\n", file=results)
            results.writelines(f"{line}\n" for line in section(args))
    print((args.out / "results.md").read_text())


if __name__ == "__main__":
    main()
