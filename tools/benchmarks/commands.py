"""Time and peak memory of every command, and of `Predictor`, on a small and a large set of synthetic photographs.

    python tools/benchmarks/commands.py MODEL.ckpt

MODEL is a part segmenter, such as the demo's. It is run at 640 px, and its config is what `train` and `sweep` train for
one epoch. Each time includes starting Python. The caches start empty, and the commands run in the order of the table.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from timing import median_ms

from crayfish_mm import Predictor
from crayfish_mm.data.sample import write_sample

SETS = {"small": (10, 640, 2), "large": (60, 4032, 20)}
"""Photographs, their width, and animals in the video."""


def resize(folder: Path, width: int) -> None:
    for path in folder.glob("*.json"):
        labels = json.loads(path.read_text())
        factor = width / labels["imageWidth"]
        size = width, round(labels["imageHeight"] * factor)
        for shape in labels["shapes"]:
            shape["points"] = [[x * factor, y * factor] for x, y in shape["points"]]
        path.write_text(json.dumps(labels | {"imageWidth": size[0], "imageHeight": size[1]}))
        Image.open(path.with_suffix(".jpg")).resize(size).save(path.with_suffix(".jpg"), quality=90)


def commands(animals: int) -> dict[str, str]:
    """They run in a folder with `photos`, `model.ckpt`, `config.py` and `sweep.py`."""
    return {
        "--help": "--help",
        "data sample --video": f"data sample --video --animals {animals} --out belt",
        "data check": "data check photos",
        "data split": "data split photos --out split.json",
        "data convert": "data convert photos --to coco --out coco",
        "train, 1 epoch": "train config.py --data photos --epochs 1 --work-dir run",
        "sweep, 1 such run": "sweep sweep.py --data photos --epochs 1 --seeds 0 --work-dir sweep",
        "report": "report run --out report",
        "info": "info model.ckpt",
        "test, every photograph": "test model.ckpt --data photos",
        "heatmap": "heatmap model.ckpt --images photos --out heat",
        "predict, with overlays": "predict model.ckpt photos --out found",
        "export, ONNX": "export model.ckpt --data photos --out model.onnx",
        "export, OpenVINO INT8": "export model.ckpt --data photos --int8 --max-drop 1 --out model.xml",
        "predict from INT8, with overlays": "predict model.xml photos --out found_int8",
        "predict from INT8, jsonl": "predict model.xml photos --format jsonl --out lines",
        "bench from INT8": "bench model.xml photos",
        "stream from INT8": "stream model.xml belt/conveyor.mp4 --out animals.jsonl",
    }


def measure(line: str, folder: Path) -> str:
    started = time.perf_counter()
    with (folder / "output.txt").open("w") as output:
        command = [sys.executable, "-m", "crayfish_mm", *line.split()]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=output, stderr=output, cwd=folder).pid, 0)
    if status:
        sys.exit(f"crayfish {line} failed:\n{(folder / 'output.txt').read_text()[-2000:]}")
    return f"{time.perf_counter() - started:.1f} s, {usage.ru_maxrss >> 10:,} MB"


def answer(predictor: Predictor, source: np.ndarray | Path, output: str) -> object:
    return getattr(predictor(source), output)


def predictor_times(folder: Path) -> Iterator[tuple[str, str]]:
    photo = min((folder / "photos").glob("*.jpg"))
    for model in ("model.ckpt", "model.onnx", "model.xml"):
        predictor = Predictor(folder / model, conf=0, max_det=20)
        for kind, source, output in (("array", np.asarray(Image.open(photo)), "polygons"), ("JPEG", photo, "rles")):
            ms = median_ms(partial(answer, predictor, source, output), 0, 15)
            yield f"`Predictor({model!r})`, {kind} to 20 {output}", f"{ms:.0f} ms"


def prepare(folder: Path, model: Path, images: int, width: int) -> None:
    from crayfish_mm.config import override, save_config
    from crayfish_mm.training.checkpoints import Checkpoint

    resize(write_sample(folder / "photos", images, seed=1), width)
    checkpoint = Checkpoint.read(model)
    config = override(checkpoint.card.config, {"data.img_size": 640})
    replace(checkpoint, path=folder / "model.ckpt", card=replace(checkpoint.card, img_size=640, config=config)).write()
    save_config(folder / "config.py", config)
    (folder / "sweep.py").write_text('variants = {"model": dict(config="config.py")}')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, metavar="MODEL")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CRAYFISH_CACHE"] = f"{scratch}/cache"
        folders = [Path(scratch, name) for name in SETS]
        # In other processes, since a child's peak memory starts from that of its parent.
        with ProcessPoolExecutor() as pool:
            images, widths, animals = zip(*SETS.values(), strict=True)
            list(pool.map(prepare, folders, [args.model] * len(SETS), images, widths))
        print(
            "| | " + " | ".join(f"{n} photographs of {width} px" for n, width, _ in SETS.values()) + " |\n|---|---|---|"
        )
        lines = [commands(count) for count in animals]
        for title in lines[0]:
            cells = [measure(each[title], folder) for each, folder in zip(lines, folders, strict=True)]
            print(f"| `{title}` | {' | '.join(cells)} |", flush=True)
        for (title, small), (_, large) in zip(*map(predictor_times, folders), strict=True):
            print(f"| {title} | {small} | {large} |")


if __name__ == "__main__":
    main()
