"""Lengths in millimetres from a marker, against the drawn truth; and the time for a batch of 12 MP photographs.

python tools/benchmarks/markers.py lengths [--model MODEL] [--scenes 200] [--seed 900] [--markers 1]
python tools/benchmarks/markers.py batch --model MODEL.xml [--scenes 1000]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from crayfish_mm import Predictor
from crayfish_mm.animals.markers import marker_scale
from crayfish_mm.animals.midline import path_length
from crayfish_mm.animals.scale import Scale
from crayfish_mm.common.images import Photo, write_jpeg
from crayfish_mm.data.sample.pairs import MARKER_MM, draw_view


def lengths(args: argparse.Namespace) -> None:
    """Without a model, the true spine is measured, which leaves the scale's error alone."""
    predictor = Predictor(args.model, marker_mm=MARKER_MM) if args.model else None
    errors, doubts = [], Counter()
    for index in range(args.scenes):
        view = draw_view(args.seed, index, False, markers=args.markers)
        if predictor:
            animal = max(predictor(view.pixels).animals, key=lambda each: each.length or 0, default=None)
            doubts.update(animal.doubts if animal else ["no animal"])
            length = animal and animal.length
        else:
            scale = marker_scale(Photo(view.pixels, *view.pixels.shape[1::-1]), MARKER_MM)
            spine = Scale(view.camera).to_plane(view.animal.spine)
            length = scale.homography is not None and path_length(scale.to_plane(spine))
            doubts.update([] if length else [scale.doubt])
        errors += [length / view.length_mm - 1] if length else []
    sizes = np.abs(errors)
    print(f"{len(errors)} of {args.scenes} measured. Doubts: {dict(doubts)}. Bias {np.mean(errors):+.2%}")
    print(f"Median error {np.median(sizes):.2%}, worst {sizes.max():.2%}; {np.mean(sizes <= 0.04):.1%} within 4%")


def batch(args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        photos = Path(folder, "photos")
        for index in range(args.scenes):
            if index < 20:
                write_jpeg(photos / f"{index}.jpg", draw_view(args.seed, index, False, size=(4032, 3024)).pixels)
            else:
                (photos / f"{index}.jpg").hardlink_to(photos / f"{index % 20}.jpg")
        command = [sys.executable, "-m", "crayfish_mm", "predict", args.model, photos, "--out", Path(folder, "out")]
        start = time.perf_counter()
        subprocess.run([*command, "--marker-mm", str(MARKER_MM)], check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"{args.scenes} photographs: {time.perf_counter() - start:.1f} s, {peak:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("lengths", "batch"))
    parser.add_argument("--model")
    parser.add_argument("--scenes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=900)
    parser.add_argument("--markers", type=int, default=1)
    arguments = parser.parse_args()
    {"lengths": lengths, "batch": batch}[arguments.what](arguments)
