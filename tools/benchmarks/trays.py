"""How many animals a part model measures on synthetic trays, at any number and size, and how long that takes.

python tools/benchmarks/trays.py MODEL [--only counts sizes speed] [--peer-python PEER_ENV/bin/python]

MODEL has learnt `--data sample`, as the demo's has. An animal counts as measured if one record without doubts has its
cut line within a tenth of a body length of the true one. `speed` needs an INT8 export. The peer is Ultralytics
YOLO11n-seg in OpenVINO INT8 under SAHI, with its default overlap and at the scale that our model chose.
"""

import argparse
import copy
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from predict_speed import SIZE, save_answer, step
from timing import median_ms

from crayfish_mm import Predictor
from crayfish_mm.common.images import write_jpeg
from crayfish_mm.data.sample.scenes import Scene
from crayfish_mm.data.sample.trays import draw_tray
from crayfish_mm.inference.results import Result

USUAL_SHARE = 0.45  # The body length in the sample, as a share of the picture's width.


def tally(result: Result, scene: Scene) -> np.ndarray:
    """The animals, those measured, those found twice, and records without doubts that are no animal."""
    cuts = np.array([animal.spine[1] for animal in scene.animals])
    reach = 0.1 * np.array([abs(animal.heading) for animal in scene.animals])
    found = np.array([complex(*each.axis[1]) for each in result.animals if each.length and not each.doubts])
    near = np.abs(found[:, None] - cuts) < reach
    return np.array([len(cuts), near.any(0).sum(), (near.sum(0) > 1).sum(), (~near.any(1)).sum()])


def report(title: str, predictor: Predictor, scenes: list[Scene]) -> None:
    results = [predictor(scene.pixels) for scene in scenes]
    animals, measured, twice, false = sum(map(tally, results, scenes))
    zooms = sorted({round(result.zoom, 2) for result in results})
    print(f"{title:32}{measured:5} of {animals:<5}{twice} twice, {false} false; zoom {zooms}", flush=True)


def counts(predictor: Predictor, seed: int) -> None:
    for count, width, pictures in ((1, 1280, 12), (4, 1280, 6), (18, 1280, 4), (70, 4032, 2), (200, 4032, 2)):
        scenes = [draw_tray(seed + each, count, width) for each in range(pictures)]
        report(f"{count} animals, {width} px", predictor, scenes)
    report("1 small animal, 4032 px", predictor, [draw_tray(seed + each, 1, 4032, 0.06) for each in range(4)])


def sizes(predictor: Predictor, seed: int) -> None:
    """A model's input cannot hold a whole animal of thrice its size, so the input is made larger instead."""
    usual = predictor.card
    for times, count in ((0.25, 12), (0.35, 6), (0.5, 4), (0.7, 2), (1, 1), (1.5, 1), (2, 1), (3, 1)):
        predictor.card = replace(usual, img_size=round(usual.img_size * max(times, 1)))
        scenes = [draw_tray(seed + each, count, 1024, USUAL_SHARE * min(times, 1)) for each in range(24 // count)]
        report(f"{times} times the learnt size", predictor, scenes)
    predictor.card = usual


def speed(predictor: Predictor, seed: int, peer: str | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for count, width in ((7, 1280), (70, 4032), (20, 1280), (200, 4032)):
            write_jpeg(photo := Path(folder, "tray.jpg"), draw_tray(seed, count, width).pixels)
            outlines = median_ms(lambda photo=photo: predictor(photo).polygons, warm_ups=2, repeats=7)
            table = median_ms(lambda photo=photo: predictor(photo).animals, warm_ups=0, repeats=7)
            print(f"{count} animals, {width} px: {outlines:.0f} ms to polygons, {table:.0f} ms to measured animals")
            if peer and count == 70:
                theirs = peer_speed(predictor, photo, peer)
                print(f"  the peer: {theirs['ms'][0]:.0f} ms for {theirs['instances']} polygons")


def peer_speed(predictor: Predictor, photo: Path, peer: str) -> dict:
    """As in predict_speed.py, the peer's random network is made to answer with what ours finds."""
    (seen,) = predictor.passes([predictor.read(photo)])
    np.save(photo.with_name("resized.npy"), (seen.plan.resized_width, seen.plan.resized_height))
    on_a_slice = copy.copy(predictor)
    on_a_slice.card, on_a_slice.zoom = replace(predictor.card, img_size=SIZE), 1
    for name in ("frame.npz", "photo.npz"):
        save_answer(on_a_slice, seen.pixels[:SIZE, :SIZE].copy(), photo.with_name(name))
    data = Path(os.environ.get("CRAYFISH_DATA", "."), "shrimp")  # to calibrate INT8
    options = argparse.Namespace(model=photo, data=data, scratch=photo.parent, seconds=1)
    step("export_peer", peer, options)
    return step("run_sahi", peer, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--only", nargs="+", default=["counts", "sizes"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peer-python")
    parser.add_argument("--forget-sizes", action="store_true", help="as in a model from version 0.2.0")
    args = parser.parse_args()
    predictor = Predictor(args.model)
    predictor.card = replace(predictor.card, sizes={}) if args.forget_sizes else predictor.card
    jobs = {"counts": counts, "sizes": sizes, "speed": lambda *both: speed(*both, args.peer_python)}
    for name in args.only:
        jobs[name](predictor, args.seed)


if __name__ == "__main__":
    main()
