"""Colours and patterns of shells, and what cameras and printers do to a picture."""

import colorsys

import cv2
import numpy as np
from numpy.typing import NDArray

from crayfish_mm.common.images import Pixels
from crayfish_mm.data.sample.backgrounds import smooth_noise
from crayfish_mm.data.sample.painting import Coat, coat_of, random_coat
from crayfish_mm.data.sample.relief import Field, blur


def random_colour(rng: np.random.Generator) -> NDArray[np.floating]:
    """RGB. Earthy reds, browns and olives are the most likely."""
    hue = rng.normal(0.08, 0.07) % 1 if rng.random() < 0.65 else rng.random()
    return 255 * np.array(colorsys.hsv_to_rgb(hue, rng.beta(1.5, 1.6), rng.uniform(0.1, 0.95)))


def any_coat(rng: np.random.Generator, colour: NDArray[np.floating] | None = None) -> Coat:
    """A shell of that colour, or of any. It may be matt or wet, and plain or strongly marked."""
    if colour is None and rng.random() < 0.2:
        return random_coat(rng)
    own = random_colour(rng) if colour is None else colour
    accent = (own + random_colour(rng)) / 2 + 40
    marked = np.array([own * 0.1, own * 0.5, own, accent, (accent + 235) / 2, (245, 240, 225)])
    contrast = rng.uniform(0.25, 1)
    return coat_of(contrast * marked + (1 - contrast) * own, rng.uniform(0, 1.3), rng)


def skin_coat(rng: np.random.Generator) -> Coat:
    skin = np.array([232, 172, 148]) * rng.uniform(0.45, 1.05) * rng.uniform(0.94, 1.06, 3)
    colour = skin if rng.random() < 0.8 else random_colour(rng)  # A glove.
    return coat_of(colour * np.linspace(0.7, 1.15, 6)[:, None], 0.15, rng)


def fractal_noise(rng: np.random.Generator, width: int, height: int, roughness: float) -> Field:
    """Noise at all sizes, with a deviation near 1. At a `roughness` of 1, the finest is as strong as the coarsest."""
    weights = roughness ** np.arange(7)
    weights /= np.linalg.norm(weights)
    return np.sum([smooth_noise(rng, width, height, 3 << i, 3 << i, float(w)) for i, w in enumerate(weights)], axis=0)


def mottle(canvas: Pixels, coverage: NDArray, rng: np.random.Generator) -> None:
    """Give what `coverage` marks the blotches, mud, speckles or glare of a real shell."""
    x, y, width, height = cv2.boundingRect(coverage)
    if min(width, height) < 8:
        return
    window, weight = canvas[y : y + height, x : x + width], coverage[y : y + height, x : x + width] / np.float32(255)
    shell = window * np.exp(fractal_noise(rng, width, height, rng.uniform(0.6, 1.3)) * rng.uniform(0, 0.35))[..., None]
    for chance, colour, roughness, cut in (
        (0.5, random_colour(rng), 0.6, rng.uniform(0, 1)),
        (0.25, random_colour(rng) + 60, 2.0, rng.uniform(0.5, 1.5)),
        (0.3, np.full(3, 255), 1.4, rng.uniform(1.4, 2)),
    ):
        if rng.random() < chance:
            patches = ((fractal_noise(rng, width, height, roughness) - cut) * roughness).clip(0, 0.8)
            shell += patches[..., None] * (colour.astype(np.float32) - shell)
    window[:] = cv2.blendLinear(shell.clip(0, 255).astype(np.uint8), window, weight, 1 - weight)


def disguise(canvas: Pixels, coverage: NDArray, texture: Pixels, rng: np.random.Generator) -> None:
    """Hide the drawn detail of what `coverage` marks: wear it smooth, and cover it with spots or with a `texture`."""
    size = len(canvas)
    shell = cv2.medianBlur(canvas, int(rng.choice([1, 5, 9]))).astype(np.float32)
    if rng.random() < 0.5:
        shell *= ((texture + np.float32(20)) / (blur(texture, 12) + np.float32(20))) ** rng.uniform(0.4, 1.2)
    if rng.random() < 0.5:  # Dark in the middle and pale at the rim, or the other way round.
        core = (blur(coverage, rng.uniform(3, 10)) / np.float32(255))[..., None] ** 4
        shell *= np.exp(rng.uniform(-1.5, 0.5) * (core - 0.3))
    if rng.random() < 0.45:
        spots = np.zeros((size, size), np.uint8)
        radius = rng.uniform(1, 3.5)
        for x, y in rng.integers(size, size=(int(rng.uniform(0.015, 0.07) * (size / radius) ** 2), 2)).tolist():
            cv2.circle(spots, (x, y), round(radius * rng.uniform(0.4, 1.3)), (255,), -1)
        colour = random_colour(rng) + 110 if rng.random() < 0.7 else random_colour(rng) / 3
        shell += (blur(spots, 0.8) / np.float32(280))[..., None] * (colour.astype(np.float32) - shell)
    weight = coverage / np.float32(255)
    canvas[:] = cv2.blendLinear(shell.clip(0, 255).astype(np.uint8), canvas, weight, 1 - weight)


def as_illustration(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    """The picture with inked lines, in grey or in flat colours."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32) + 12
    ink = ((blur(grey, 0.6) / blur(grey, rng.uniform(1.5, 4))).clip(0, 1) ** rng.uniform(4, 14))[..., None]
    wash = cv2.medianBlur(pixels, 5) if rng.random() < 0.4 else grey[..., None].repeat(3, axis=2)
    return ((255 - (255 - wash.astype(np.float32)) * rng.uniform(0, 0.9)) * ink).clip(0, 255).astype(np.uint8)


def degraded(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    """With uneven light, a colour cast, haze, low resolution, grain and JPEG's blocks, each by chance."""
    height, width = pixels.shape[:2]
    light = np.exp(smooth_noise(rng, width, height, 4, 4, rng.uniform(0, 0.25)))[..., None]
    levels = pixels * light * np.exp(rng.normal(0, 0.07, 3)).astype(np.float32)
    if rng.random() < 0.25:
        levels += rng.uniform(0.1, 0.45) * (random_colour(rng).astype(np.float32) - levels)
    shrink = rng.uniform(0.4, 0.9) if rng.random() < 0.6 else 1
    small: np.ndarray = cv2.resize(levels, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
    if rng.random() < 0.3:
        small = small + rng.uniform(-1, 1.5) * (small - blur(small, 1.2))  # Out of focus, or sharpened.
    small += rng.standard_normal((*small.shape[:2], 1), np.float32) * rng.uniform(0, 6)
    saved = cv2.imencode(
        ".jpg", small.clip(0, 255).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 98))]
    )
    return np.asarray(cv2.resize(np.asarray(cv2.imdecode(saved[1], cv2.IMREAD_COLOR)), (width, height)))
