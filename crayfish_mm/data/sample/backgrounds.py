"""What the animals lie on, and what the camera adds."""

from collections.abc import Callable

import cv2
import numpy as np

from crayfish_mm.common.images import Pixels
from crayfish_mm.data.sample.relief import Field

_WARMER = np.array([1, 0, -1])


def random_background(rng: np.random.Generator, width: int, height: int) -> Pixels:
    """Steel, a conveyor belt, a plastic tray or a wooden board."""
    texture, colours = _MATERIALS[rng.integers(len(_MATERIALS))]
    lengthways = rng.random() < 0.6
    brightness = texture(rng, width, height) if lengthways else cv2.transpose(texture(rng, height, width))
    colour = colours[rng.integers(len(colours))] * rng.uniform(0.99, 1.01, 3)
    return cv2.merge([cv2.convertScaleAbs(brightness, alpha=channel) for channel in colour]).astype(
        np.uint8, copy=False
    )


def photograph(canvas: Pixels, rng: np.random.Generator) -> Pixels:
    """The picture under uneven, warm or cool light, with a sensor's grain."""
    height, width = canvas.shape[:2]
    gain = rng.uniform(0.92, 1.1) * (1 + rng.uniform(-0.035, 0.035) * _WARMER) * rng.uniform(0.88, 1.08, (2, 3, 1))
    lit = cv2.multiply(canvas, cv2.resize((gain * 180).astype(np.uint8), (width, height)), scale=1 / 180)
    grain = np.frombuffer(rng.bytes(width * height), np.uint8).reshape(height, width)
    strength = rng.uniform(0.01, 0.035)
    return cv2.addWeighted(lit, 1, cv2.merge([grain] * 3), strength, -128 * strength).astype(np.uint8, copy=False)


def smooth_noise(rng: np.random.Generator, width: int, height: int, across: int, down: int, strength: float) -> Field:
    """Smooth noise around 0 with `across` by `down` independent values."""
    values = rng.standard_normal((down, across), np.float32) * strength
    return np.asarray(cv2.resize(values, (width, height), interpolation=cv2.INTER_CUBIC), np.float32)


def _steel(rng: np.random.Generator, width: int, height: int) -> Field:
    brushed = smooth_noise(rng, width, height, 8, height, 0.022) + smooth_noise(rng, width, height, 5, 2, 0.08) + 1
    for _ in range(rng.integers(2, 9)):
        x, y, dx, dy = rng.integers([0, 0, -70, -70], [width, height, 70, 70]).tolist()
        cv2.line(brushed, (x, y), (x + dx, y + dy), (rng.uniform(1, 1.12),))
    return brushed


def _belt(rng: np.random.Generator, width: int, height: int) -> Field:
    worn = smooth_noise(rng, width, height, 3, 30, 0.025) + 1
    pitch = rng.uniform(22, 60)
    from_seam = (np.arange(width) + rng.uniform(0, pitch)) % pitch
    ribs = 1 - 0.22 * np.exp(-((from_seam - 3) ** 2) / 2) + 0.1 * np.exp(-((from_seam - 6) ** 2) / 3)
    weave = 1 + 0.025 * np.sin(np.arange(height)[:, None] * rng.uniform(0.9, 1.5))
    return worn * ribs.astype(np.float32) * weave.astype(np.float32)


def _tray(rng: np.random.Generator, width: int, height: int) -> Field:
    def walls(size: int) -> Field:
        start, end = rng.uniform(-25, 30, 2)
        inwards = np.minimum(np.arange(size) - start, size - end - np.arange(size))
        return np.interp(inwards, [-22, -16, -12, 0, 4, 30], [0.9, 1.07, 0.92, 0.8, 0.93, 1]).astype(np.float32)

    return (smooth_noise(rng, width, height, 9, 7, 0.014) + 1) * np.minimum(walls(width), walls(height)[:, None])


def _board(rng: np.random.Generator, width: int, height: int) -> Field:
    years = np.arange(height, dtype=np.float32)[:, None] * rng.uniform(0.25, 0.5) + smooth_noise(
        rng, width, height, 3, 7, 4
    )
    return np.asarray(1 + 0.045 * np.sin(years) + smooth_noise(rng, width, height, 14, height // 2, 0.025), np.float32)


_MATERIALS: list[tuple[Callable[[np.random.Generator, int, int], Field], list[tuple[int, int, int]]]] = [
    (_steel, [(176, 181, 186), (150, 155, 160), (196, 198, 200)]),
    (_belt, [(58, 120, 186), (52, 132, 104), (214, 216, 210), (92, 98, 104)]),
    (_tray, [(228, 230, 228), (118, 170, 210), (222, 218, 200)]),
    (_board, [(212, 180, 134), (224, 200, 162)]),
]
