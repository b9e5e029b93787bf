"""How a part model does on real crayfish that it has never seen, and on photographs of other things.

python tools/benchmarks/starter.py [MODEL] [--only NAME...] [--overlays DIR]

The crayfish are $CRAYFISH_DATA/crayfish. Each has one loose outline, and nearly all face right. A photograph is
mirrored by chance and turned by any angle, on a canvas that grows to hold it.
"""

import argparse
import json
import os
import time
from pathlib import Path

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from crayfish_mm import Predictor
from crayfish_mm.common.images import Pixels, find_images, read_image, write_jpeg

DATA = Path(os.environ.get("CRAYFISH_DATA", "../shared/data"))
OTHER_THINGS = {"cars": "carparts/JPEGImages", "seedlings": "seedlings/valid", "shrimp": "shrimp/val/images"}


def turned(pixels: Pixels, rng: np.random.Generator, zoom: float = 1) -> tuple[Pixels, np.ndarray]:
    """The picture and the (2, 3) matrix that made it. A `zoom` under 1 leaves a wider margin around it."""
    height, width = pixels.shape[:2]
    linear = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), 1)[:, :2] * (rng.choice([-1, 1]), 1)
    sides = np.abs(linear) @ (width, height) / zoom
    matrix = np.c_[linear, sides / 2 - linear @ (width, height) / 2]
    return cv2.warpAffine(pixels, matrix, sides.round().astype(int), borderValue=(128, 128, 128)), matrix


def measured(result: object) -> list:
    return [animal for animal in result.animals if animal.length and not animal.doubts]


def on_crayfish(predictor: Predictor, photos: list[Path], turn: bool, seed: int, overlays: Path | None) -> dict:
    rng, ious, right, missing, seconds = np.random.default_rng(seed), [], [], [], []
    for photo in photos:
        pixels, matrix = read_image(photo).pixels, np.eye(2, 3)
        if turn:
            pixels, matrix = turned(pixels, rng)
        (shape,) = json.loads((DATA / "crayfish/outlines" / f"{photo.stem}.json").read_bytes())["shapes"]
        outline = np.array(shape["points"]) @ matrix[:, :2].T + matrix[:, 2]
        truth = coco_mask.frPyObjects([outline.ravel().tolist()], *pixels.shape[:2])
        started = time.perf_counter()
        result = predictor(pixels)
        animals = measured(result)
        seconds.append(time.perf_counter() - started)
        ious.append(coco_mask.iou([coco_mask.merge(result.rles)], truth, [0]).item() if len(result) else 0)
        right.append(len(animals) == 1 and np.subtract(*animals[0].axis[:2]) @ matrix[:, 0] > 0)
        missing += [photo.stem for each in result.animals if "missing" in (each.left_claw.state, each.right_claw.state)]
        if overlays:
            write_jpeg(overlays / ("turned" if turn else "upright") / photo.name, result.plot())
    return {
        "iou": round(float(np.mean(ious)), 3),
        "one animal, heading right": f"{sum(right)} of {len(photos)}",
        "not so": [photo.stem[-2:] for photo, good in zip(photos, right, strict=True) if not good],
        "claw missing": missing,
        "seconds": round(float(np.median(seconds)), 2),
    }


def length_variation(predictor: Predictor, photos: list[Path], seed: int) -> float:
    """The median over animals of the coefficient of variation of their length, over four turns and sizes."""
    rng, variations = np.random.default_rng(seed), []
    for photo in photos:
        found = [measured(predictor(turned(read_image(photo).pixels, rng, zoom)[0])) for zoom in (1, 0.9, 0.8, 0.7)]
        lengths = [animals[0].length for animals in found if len(animals) == 1]
        variations += [np.std(lengths, ddof=1) / np.mean(lengths)] if len(lengths) > 1 else []
    return round(float(np.median(variations)), 4)


def on_other_things(predictor: Predictor, most: int) -> dict:
    """In how many pictures an animal was measured. The starter learnt from none of these."""
    sets = {name: find_images(DATA / folder) for name, folder in OTHER_THINGS.items()}
    cells = (DATA / "bccd/ImageSets/Main/test.txt").read_text().split()
    sets["blood cells"] = [DATA / "bccd/JPEGImages" / f"{name}.jpg" for name in cells]
    chosen = {name: images[:: -(-len(images) // most)] for name, images in sets.items()}
    return {
        name: f"{sum(bool(measured(result)) for result in predictor.predict(images))} of {len(images)}"
        for name, images in chosen.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="starter")
    parser.add_argument("--photos", type=Path, default=DATA / "crayfish/photos", help="all of them, or a copy of some")
    parser.add_argument("--only", nargs="+", default=["upright", "turned", "length", "others"])
    parser.add_argument("--most", type=int, default=400, help="pictures of each other thing")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--conf", type=float)
    parser.add_argument("--overlays", type=Path)
    args = parser.parse_args()
    predictor, photos = Predictor(args.model, conf=args.conf), find_images(args.photos)
    jobs = {
        "upright": lambda: on_crayfish(predictor, photos, False, args.seed, args.overlays),
        "turned": lambda: on_crayfish(predictor, photos, True, args.seed, args.overlays),
        "length": lambda: length_variation(predictor, photos, args.seed),
        "others": lambda: on_other_things(predictor, args.most),
    }
    for name in args.only:
        print(name, json.dumps(jobs[name]()), flush=True)


if __name__ == "__main__":
    main()
