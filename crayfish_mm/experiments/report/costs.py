"""What each variant costs to run, measured side by side in this process."""

import platform
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import Photo
from crayfish_mm.data.records import Record
from crayfish_mm.detection.resize import GREY
from crayfish_mm.experiments.report.groups import Variant
from crayfish_mm.inference.predictor import Predictor
from crayfish_mm.models.complexity import complexity
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.workflows.evaluate import spread

_IMAGES = 4
_ROUNDS = (3, 25)
_SECONDS_EACH = 1.0


def measure_costs(
    variants: Sequence[Variant], records: Sequence[Record], device: str, precision: str
) -> tuple[dict[str, dict[str, Any]], str | None]:
    """`complexity` and `fps` of each variant that has a checkpoint, and a sentence on how speed was measured.

    The variants take turns, so a change in the machine's load falls on all alike.
    """
    costs, jobs = {}, {}
    for variant in variants:
        if run := next((run for run in variant.runs if run.card), None):
            try:
                checkpoint = Checkpoint.read(run.checkpoint)
                predictor = Predictor(checkpoint, device=device, precision=precision)
            except CrayfishError as error:
                run.warnings.append(f"it cannot be run: {error}")
                continue
            size = checkpoint.card.img_size
            costs[variant.name] = complexity(checkpoint.detector(), size)
            photos = [predictor.read(record.source) for record in spread(records, _IMAGES)]
            jobs[variant.name] = predictor, photos or [Photo(np.full((size, size, 3), GREY, np.uint8), size, size)]
    if not jobs:
        return {}, None
    for job in jobs.values():
        _seconds_per_image(*job)  # to warm up
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    deadline = time.perf_counter() + _SECONDS_EACH * len(jobs)
    for done in range(_ROUNDS[1]):
        if done < _ROUNDS[0] or time.perf_counter() < deadline:
            for name, job in jobs.items():
                seconds[name].append(_seconds_per_image(*job))
    for name, times in seconds.items():
        costs[name]["fps"] = 1 / median(times)
    images = f"{len(photos)} of the images" if photos else "a blank image, with nothing to post-process"
    return costs, (
        f"FPS: one image at a time, from decoded pixels to boxes and masks, on {images}; {_hardware(predictor)}."
    )


def _seconds_per_image(predictor: Predictor, photos: Sequence[Photo]) -> float:
    start = time.perf_counter()
    for photo in photos:
        _ = predictor(photo).rles  # Masks are made on demand.
    return (time.perf_counter() - start) / len(photos)


def _hardware(predictor: Predictor) -> str:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{predictor.network.description} ({processor})"
