"""Augment a data set offline as the papers did, hide the names, split it by default, and count the leaks.

python tools/benchmarks/data_leaks.py $CRAYFISH_DATA/shrimp --recipe paper
"""

import argparse
import json
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from crayfish_mm.common.images import Pixels, read_image, write_jpeg
from crayfish_mm.data.formats import read_dataset
from crayfish_mm.data.formats.labelme import write_labelme
from crayfish_mm.data.geometry import bounds, moved
from crayfish_mm.data.records import Instance, Record
from crayfish_mm.data.sample import locate
from crayfish_mm.data.split import SplitOptions, split_dataset
from crayfish_mm.data.split.groups import Groups
from crayfish_mm.data.thumbnails import in_threads

SEGMENTATION_PAPER = ("mirror", "flip", "rotate", "brightness", "blur", "noise", "salt")
GONAD_PAPER = ("crop", "noise", "colour", "contrast", "hue")
COPIES = 6


def steps_of_copies(recipe: str, random: np.random.Generator) -> list[Sequence[str]]:
    """`paper`: the original and five copies with one step each. The others: six copies with a random mix of steps."""
    if recipe == "paper":
        return [[], *([step] for step in random.permutation(SEGMENTATION_PAPER)[: COPIES - 1])]
    steps = SEGMENTATION_PAPER if recipe == "mixed" else GONAD_PAPER
    return [[step for step in steps if random.random() < 0.5] for _ in range(COPIES)]


def movement(step: str, width: int, height: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A (2, 3) matrix and the new size. Half the rotations enlarge the canvas; all leave black corners."""
    size = np.array([width, height])
    linear, shift = np.diag({"mirror": [-1.0, 1], "flip": [1, -1.0]}.get(step, [1.0, 1])), np.zeros(2)
    new_size = size
    if step == "rotate":
        linear = cv2.getRotationMatrix2D((0, 0), random.uniform(0, 360), 1)[:, :2]
        new_size = (np.abs(linear) @ size).astype(int) if random.random() < 0.5 else size
    elif step == "crop":
        new_size = (size * random.uniform(0.7, 1, 2)).astype(int)
        shift = ((size - new_size) * random.uniform(-0.5, 0.5, 2)).round()
    return np.column_stack([linear, (new_size - 1) / 2 - linear @ (size - 1) / 2 + shift]), new_size


def relit(step: str, pixels: Pixels, random: np.random.Generator) -> np.ndarray:
    match step:
        case "brightness":
            return pixels * np.float32(random.uniform(0.6, 1.4))
        case "contrast":
            return (pixels - np.float32(pixels.mean())) * random.uniform(0.6, 1.4) + np.float32(pixels.mean())
        case "blur":
            return cv2.GaussianBlur(pixels, (0, 0), random.uniform(1, 3))
        case "noise":
            return pixels + random.standard_normal(pixels.shape, np.float32) * random.uniform(5, 25)
        case "salt":
            chance, share = random.random((*pixels.shape[:2], 1), np.float32), random.uniform(0.005, 0.025)
            return np.where(chance < share, 0, np.where(chance > 1 - share, 255, pixels))
    hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)
    if step == "hue":
        hsv[..., 0] = (hsv[..., 0].astype(int) + random.integers(-15, 16)) % 180
    else:
        hsv[..., 1] = (hsv[..., 1] * random.uniform(0.5, 1.5)).clip(0, 255)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


def write_copies(record: Record, recipe: str, seed: Sequence[int], folder: Path) -> list[str]:
    random = np.random.default_rng(seed)
    original = read_image(record.source).pixels
    names = []
    for steps in steps_of_copies(recipe, random):
        pixels, outlines = original, [each.pieces for each in record.instances]
        for step in steps:
            if step in ("mirror", "flip", "rotate", "crop"):
                matrix, size = movement(step, pixels.shape[1], pixels.shape[0], random)
                pixels = cv2.warpAffine(pixels, matrix, size.tolist())
                outlines = [
                    moved(p, lambda ring, m=matrix: (ring - 0.5) @ m[:, :2].T + m[:, 2] + 0.5) for p in outlines
                ]
            else:
                pixels = relit(step, pixels, random).clip(0, 255).astype(np.uint8)
        names.append(name := f"{random.bytes(8).hex()}.jpg")
        write_jpeg(folder / name, pixels)
        instances = [Instance(old.label, bounds(new), new) for old, new in zip(record.instances, outlines, strict=True)]
        copy = Record(name, folder / name, pixels.shape[1], pixels.shape[0], instances)
        write_labelme(copy, (folder / name).with_suffix(".json"))
    return names


def measure(folder: Path, origin: dict[str, int]) -> dict[str, object]:
    dataset = split_dataset(read_dataset(folder))
    trained = {origin[record.name] for record in dataset.subset("train")}
    held_out = [record for record in dataset.records if record.split != "train"]
    leaked = sum(origin[record.name] in trained for record in held_out)
    photographs, groups = defaultdict(set), defaultdict(set)
    for record, group in zip(dataset.records, Groups(dataset.records, SplitOptions()).index, strict=True):
        photographs[group].add(origin[record.name])
        groups[origin[record.name]].add(group)
    return {
        "images": len(dataset.records),
        "split_percent": {
            s: round(100 * len(each) / len(dataset.records), 1) for s, each in dataset.by_split().items()
        },
        "held_out_with_sibling_in_train": f"{leaked} of {len(held_out)} ({leaked / len(held_out):.2%})",
        "photographs_in_several_groups": sum(len(each) > 1 for each in groups.values()),
        "groups_by_photographs_held": dict(sorted(Counter(map(len, photographs.values())).items())),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--recipe", choices=("paper", "mixed", "gonad"), default="paper")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CRAYFISH_CACHE"] = f"{scratch}/cache"
        folder, records = Path(scratch, "copies"), read_dataset(locate(args.data)).records
        names = in_threads(lambda i: write_copies(records[i], args.recipe, (args.seed, i), folder), range(len(records)))
        print(json.dumps(measure(folder, {name: i for i, copies in enumerate(names) for name in copies}), indent=2))


if __name__ == "__main__":
    main()
