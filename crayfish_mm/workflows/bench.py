"""`crayfish bench`: where a prediction's time goes."""

import io
import itertools
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import ImageSource, find_images
from crayfish_mm.common.machine import peak_memory_mb
from crayfish_mm.inference.predictor import Predictor
from crayfish_mm.inference.results import Result

STAGES = ("decode", "preprocess", "network", "postprocess", "masks")

_WARM_UPS = 4


def bench(predictor: Predictor, source: Path | None, runs: int, masks: str = "polygons") -> dict[str, Any]:
    """Time `runs` predictions, one after another, over the images at `source`. `masks` is polygons or rle.

    With no `source`, a blur of colours is used, in which a model finds little or nothing to outline.
    """
    if runs < 1:
        raise CrayfishError(f"--runs must be 1 or more, not {runs}")
    images = _images(source)[:runs]
    warm: set[tuple[int, int]] = set()
    times, counts, truncations = [], [], set()
    for image in itertools.islice(itertools.cycle(images), runs):
        photo = predictor.read(image)
        if (shape := predictor.plan(photo.width, photo.height).input_shape) not in warm:
            warm.add(shape)
            for _ in range(_WARM_UPS):
                predictor(photo)
        stages, result = _time(predictor, image, masks)
        times.append([*stages, sum(stages)])
        counts.append(len(result))
        truncations.add(result.truncation)
    p50, p95 = np.percentile(np.multiply(times, 1000), [50, 95], axis=0).round(2).tolist()
    return {
        "backend": predictor.network.description,
        "img_size": predictor.card.img_size,
        "images": len(images),
        "runs": runs,
        "instances": float(np.mean(counts)),
        "truncated": sorted(filter(None, truncations)),
        "ms": {name: {"p50": p50[index], "p95": p95[index]} for index, name in enumerate([*STAGES, "total"])},
        "fps": round(runs / sum(row[-1] for row in times), 1),
        "peak_memory_mb": peak_memory_mb(),
    }


def _time(predictor: Predictor, image: ImageSource, masks: str) -> tuple[list[float], Result]:
    """The seconds of each of `STAGES`, and the result."""
    marks = [time.perf_counter()]

    def lap(value: Any) -> Any:
        marks.append(time.perf_counter())
        return value

    photo = lap(predictor.read(image))
    photo = lap(replace(photo, pixels=predictor.plan(photo.width, photo.height).resize(photo.pixels)))
    (seen,) = lap(predictor.passes([photo]))  # With any search for the zoom, and the reading that it needs.
    result = lap(predictor.result(*seen[:3]))
    lap(result.rles if masks == "rle" else result.polygons)
    return np.diff(marks).tolist(), result


def _images(source: Path | None) -> Sequence[ImageSource]:
    if source is None:
        colours = np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8)
        Image.fromarray(cv2.resize(colours, (1280, 960))).save(file := io.BytesIO(), "JPEG")
        return [file.getvalue()]
    if images := find_images(source) if source.is_dir() else [source]:
        return images
    raise CrayfishError(f"{source}: no images in this folder")
