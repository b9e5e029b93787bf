"""Training images per second, beside Ultralytics YOLO11n-seg at the same size and batch, on the GPU if there is one.

    python tools/benchmarks/train_speed.py --peer-python PEER_ENV/bin/python

Each trainer runs alone in its own process, as it does by default. The first epoch fills caches and is left out. The
peer is optional, lives in an environment of its own (`pip install ultralytics`) and gets a copy of the data.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

OURS = {
    "yolo11n_seg": ("configs/yolo/yolo11n_seg.py", {}),
    "dhbc_n": ("configs/dhbc/dhbc_n.py", {}),
    "dhbc_fast": ("configs/dhbc/dhbc_fast.py", {}),
    "dhbc_n_eager_float32": ("configs/dhbc/dhbc_n.py", {"precision": "float32", "cuda_graph": False}),
}


class Stopwatch:
    """Notes when each epoch starts and when its last batch ends. Prints and exits once it has seen enough epochs."""

    def __init__(self, epochs: int) -> None:
        self.epochs, self.starts, self.trained = epochs, [], []

    def epoch_starts(self, images: int) -> None:
        self.starts.append(time.perf_counter())
        if len(self.starts) > self.epochs:
            timed = range(1, self.epochs)
            seconds = {
                "training": statistics.median(self.trained[i] - self.starts[i] for i in timed),
                "with_validation": statistics.median(self.starts[i + 1] - self.starts[i] for i in timed),
            }
            print("\nRATES", json.dumps({name: images / value for name, value in seconds.items()}), flush=True)
            sys.exit()

    def batches_end(self) -> None:
        self.trained.append(time.perf_counter())


def run_ours(args: argparse.Namespace, scratch: Path) -> None:
    from lightning import Callback

    from crayfish_mm.config import load_config
    from crayfish_mm.workflows.train import train

    watch = Stopwatch(args.epochs)

    class Timing(Callback):
        def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
            watch.epoch_starts(len(trainer.datamodule.train))

        def on_validation_start(self, trainer: Any, module: Any) -> None:
            watch.batches_end()

    config, changes = OURS[args.run]
    sizes = {"data.root": str(args.data), "data.img_size": args.img_size, "data.batch_size": args.batch_size}
    run = {"schedule.epochs": 30, "work_dir": str(scratch)}
    train(load_config(config, sizes | run | changes), name=args.run, callbacks=[Timing()])


def run_peer(args: argparse.Namespace, scratch: Path) -> None:
    """With the settings that make the peer learn best on small data: no accumulation and no mosaic."""
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(scratch))
    import torch
    from ultralytics import YOLO

    data = shutil.copytree(args.data, scratch / "data", copy_function=shutil.copyfile)
    watch, model = Stopwatch(args.epochs), YOLO("yolo11n-seg.yaml")
    if not torch.cuda.is_available():
        model.add_callback("on_train_start", lambda _: torch.set_num_threads(len(os.sched_getaffinity(0))))
    model.add_callback("on_train_epoch_start", lambda trainer: watch.epoch_starts(len(trainer.train_loader.dataset)))
    model.add_callback("on_train_epoch_end", lambda _: watch.batches_end())
    sizes = {"data": data / "data.yaml", "imgsz": args.img_size, "batch": args.batch_size, "nbs": args.batch_size}
    model.train(**sizes, epochs=30, mosaic=0.0, cache="ram", plots=False, save=False, project=scratch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path(os.environ.get("CRAYFISH_DATA", "."), "shrimp"))
    parser.add_argument("--img-size", type=int, default=320)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=3, help="the first of them is not timed")
    parser.add_argument("--models", nargs="+", choices=OURS, default=["yolo11n_seg", "dhbc_n", "dhbc_fast"])
    parser.add_argument("--peer-python", help="an interpreter that has ultralytics")
    parser.add_argument("--run", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.run:
        with tempfile.TemporaryDirectory() as scratch:
            (run_peer if args.run == "ultralytics" else run_ours)(args, Path(scratch))
        return

    runs = ({"ultralytics": args.peer_python} if args.peer_python else {}) | dict.fromkeys(args.models, sys.executable)
    print(f"{'images per second':24}{'training':>18}{'with validation':>18}")
    baseline = None
    for name, python in runs.items():
        done = subprocess.run([python, __file__, *sys.argv[1:], "--run", name], capture_output=True, text=True)
        if "\nRATES " not in done.stdout:
            print(f"{name} failed:\n{done.stderr[-2000:]}")
            continue
        rates = json.loads(done.stdout.split("\nRATES ")[1].splitlines()[0])
        baseline = baseline or rates
        cells = (f"{rate:.1f} ({rate / baseline[key]:.2f}x)" for key, rate in rates.items())
        print(f"{name:24}" + "".join(f"{cell:>18}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
