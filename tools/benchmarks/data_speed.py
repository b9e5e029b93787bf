"""Time `crayfish data check`, and `crayfish train` up to its first batch, with an empty cache and with a full one.

    python tools/benchmarks/data_speed.py D --images 585 --width 4032

The photographs are made in D on the first run and reused. Each shows two drawn animals on one fixed background, with
enough grain to be as large as a phone's. Times include starting Python; the files are in the system's page cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from crayfish_mm.common.images import Pixels, read_image, write_jpeg
from crayfish_mm.data.formats import read_dataset
from crayfish_mm.data.formats.labelme import write_labelme
from crayfish_mm.data.geometry import moved
from crayfish_mm.data.records import Instance, Record
from crayfish_mm.data.sample import write_sample
from crayfish_mm.data.thumbnails import in_threads

DRAWN_SIZE = (640, 480)
UNTIL_FIRST_BATCH = """
import os, sys
from crayfish_mm.cli import main
from crayfish_mm.training.datamodule import CrayfishData

transfer = CrayfishData.transfer_batch_to_device
CrayfishData.transfer_batch_to_device = lambda self, batch, *rest: (
    os._exit(0) if batch.labels else transfer(self, batch, *rest)
)
sys.exit(main(sys.argv[1:]) or "training ended without a batch")
"""


def drawn_animals() -> list[tuple[Pixels, list[Instance]]]:
    animals = []
    with tempfile.TemporaryDirectory() as scratch:
        for record in read_dataset(write_sample(Path(scratch), 20)).records:
            parts = defaultdict(list)
            for instance in record.instances:
                parts[instance.animal].append(instance)
            animals += [(read_image(record.source).pixels, instances) for instances in parts.values()]
    return animals


def make_photographs(folder: Path, count: int, width: int) -> None:
    animals, size = drawn_animals(), (width, width * 3 // 4)
    shared = np.random.default_rng(0)
    table = cv2.resize(shared.integers(90, 200, (30, 40, 3), np.uint8), DRAWN_SIZE, interpolation=cv2.INTER_CUBIC)
    grain = shared.integers(0, 19, (size[1] + 64, size[0] + 64, 1), np.uint8).repeat(3, axis=2)

    def make(number: int) -> None:
        random, scene, instances = np.random.default_rng(number), table.copy(), []
        for place in ((170, 240), (470, 240)):
            pixels, parts = animals[random.integers(len(animals))]
            points = np.concatenate([piece[0] for part in parts for piece in part.pieces])
            zoom = random.uniform(200, 280) / np.ptp(points, axis=0).max()
            move = cv2.getRotationMatrix2D(points.mean(axis=0).tolist(), random.uniform(0, 360), zoom)
            move[:, 2] += place + random.uniform(-20, 20, 2) * (1, 3) - points.mean(axis=0)
            mask = np.zeros(scene.shape[:2], np.uint8)
            for part in parts:
                pieces = moved([piece[:1] for piece in part.pieces], lambda ring, m=move: ring @ m[:, :2].T + m[:, 2])
                cv2.fillPoly(mask, [piece[0].astype(np.int32) for piece in pieces], 1)
                enlarged = moved(pieces, lambda ring: ring * width / DRAWN_SIZE[0])
                instances.append(replace(part, pieces=enlarged, group=None, bitmap=False))
            cv2.copyTo(cv2.warpAffine(pixels, move, DRAWN_SIZE), mask, scene)
        x, y = random.integers(64, size=2)
        path = folder / f"IMG_{number:05d}.jpg"
        write_jpeg(path, cv2.add(cv2.resize(scene, size), grain[y : y + size[1], x : x + size[0]]))
        write_labelme(Record(path.name, path, *size, instances), path.with_suffix(".json"))

    in_threads(make, [number for number in range(count) if not (folder / f"IMG_{number:05d}.json").exists()])


def measure(command: Sequence[Any], cache: str) -> dict[str, float]:
    start = time.perf_counter()
    arguments = [sys.executable, *map(str, command)]
    process = subprocess.Popen(arguments, env={**os.environ, "CRAYFISH_CACHE": cache}, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {arguments}")
    return {"seconds": round(time.perf_counter() - start, 1), "peak_mb": round(usage.ru_maxrss / 1024)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=585)
    parser.add_argument("--width", type=int, default=4032)
    parser.add_argument("--commands", nargs="*", choices=("check", "train"), default=("check", "train"))
    args = parser.parse_args()
    folder = args.folder / f"{args.images}x{args.width}"
    if len(list(folder.glob("*.json"))) < args.images:
        make_photographs(folder, args.images, args.width)
    results: dict[str, Any] = {
        f"mean_{kind}_kb": round(np.mean([path.stat().st_size for path in folder.glob(f"*.{kind}")]) / 1000)
        for kind in ("jpg", "json")
    }
    for name in args.commands:
        with tempfile.TemporaryDirectory() as cache:
            for state in ("cold", "warm"):
                check = ["-m", "crayfish_mm", "data", "check", folder]
                train = ["-c", UNTIL_FIRST_BATCH, "train", "configs/dhbc/dhbc_n.py", "--data", folder]
                command = check if name == "check" else [*train, "--work-dir", f"{cache}/{state}"]
                results[f"{name}_{state}"] = measure(command, cache)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
