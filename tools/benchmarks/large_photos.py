"""Time and peak memory of each command, and of `Predictor`, on synthetic photographs of 4032x3024.

    python tools/benchmarks/large_photos.py

The model trains for one epoch only. Such a model keeps the most masks, and the largest, so this is the worst case.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from crayfish_mm.data.sample import write_sample

SIZE = (4032, 3024)


def enlarge(folder: Path) -> None:
    for path in folder.glob("*.json"):
        labels = json.loads(path.read_text())
        factor = SIZE[0] / labels["imageWidth"]
        for shape in labels["shapes"]:
            shape["points"] = [[x * factor, y * factor] for x, y in shape["points"]]
        path.write_text(json.dumps(labels | {"imageWidth": SIZE[0], "imageHeight": SIZE[1]}))
        Image.open(path.with_suffix(".jpg")).resize(SIZE).save(path.with_suffix(".jpg"), quality=90)


def measure(title: str, *arguments: object) -> None:
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "crayfish_mm", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{title} failed")
    print(f"{title:44}{time.perf_counter() - started:7.2f} s{usage.ru_maxrss / 2**10:8.0f} MB", flush=True)


def time_predictor(model: Path, photo: Path) -> None:
    import numpy as np

    from crayfish_mm import Predictor

    predictor, frame = Predictor(model, conf=0, max_det=20), np.asarray(Image.open(photo).resize((640, 480)))
    for title, source, output in (
        ("640x480 array to 20 polygons", frame, "polygons"),
        ("JPEG to 20 polygons", photo, "polygons"),
        ("JPEG to 20 full-size RLE masks", photo, "rles"),
    ):
        seconds = []
        for _ in range(20):
            started = time.perf_counter()
            getattr(predictor(source), output)
            seconds.append(time.perf_counter() - started)
        print(f"{'Predictor, ' + title:44}{statistics.median(seconds) * 1000:7.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, default=40)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CRAYFISH_CACHE"] = f"{scratch}/cache"
        train, val, model = Path(scratch, "data", "train"), Path(scratch, "data", "val"), Path(scratch, "best.ckpt")
        enlarge(write_sample(train, 16, seed=1))
        enlarge(write_sample(val, args.images, seed=2))
        measure("--help", "--help")
        run = ("--data", train.parent, "--epochs", 1, "--work-dir", scratch)
        measure(f"train, 16 + {args.images} photographs, 1 epoch", "train", "configs/dhbc/dhbc_n.py", *run)
        measure(f"test, {args.images} photographs", "test", model)
        out = ("--conf", 0, "--max-det", 20, "--out", f"{scratch}/out")
        measure(f"predict, {args.images} photographs, jsonl", "predict", model, val, *out, "--format", "jsonl")
        measure(f"predict, {args.images} photographs, with overlays", "predict", model, val, *out)
        measure("info", "info", model)
        time_predictor(model, next(val.glob("*.jpg")))


if __name__ == "__main__":
    main()
