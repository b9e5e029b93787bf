"""Latency of `Predictor` on a GPU, from a 640 px frame to 20 polygons or boxes, alone and in batches.

python tools/benchmarks/gpu_latency.py MODEL... --image FRAME
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
from PIL import Image

from crayfish_mm import Predictor

BATCH = 16


def median_ms(work: Callable[[], object]) -> float:
    """Results come back as arrays, so each call has waited for the GPU."""
    seconds = []
    for _ in range(40):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds[10:])


def measure(model: str, frame: np.ndarray) -> None:
    predictor, eager = (Predictor(model, conf=0, max_det=20, device="cuda") for _ in range(2))
    eager.network.detector.graphable = False
    print(model, predictor.network.description, sep="\n")
    for title, milliseconds in {
        "network and copies, without a CUDA graph": median_ms(lambda: eager.network(frame)),
        "network and copies": median_ms(lambda: predictor.network(frame)),
        "frame to result": median_ms(lambda: predictor(frame).polygons),
        f"the same, per frame of {BATCH}": median_ms(lambda: [r.polygons for r in predictor.batch([frame] * BATCH)])
        / BATCH,
    }.items():
        print(f"  {title:44}{milliseconds:7.2f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", help="checkpoints trained at 640 px")
    parser.add_argument("--image", required=True)
    args = parser.parse_args()
    for path in args.models:
        measure(path, np.asarray(Image.open(args.image).convert("RGB").resize((640, 640))))
