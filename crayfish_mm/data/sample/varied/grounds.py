"""What animals lie on in the laboratory, in the field and in books."""

import string
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from crayfish_mm.common.images import Pixels, read_image
from crayfish_mm.data.sample.backgrounds import random_background
from crayfish_mm.data.sample.relief import blur
from crayfish_mm.data.sample.varied.looks import fractal_noise, random_colour


def random_ground(rng: np.random.Generator, size: int, photographs: Sequence[Path]) -> Pixels:
    """A square. It may be cut from one of the `photographs`, which must show no crayfish."""
    ground = _one_ground(rng, size, photographs)
    if rng.random() < 0.3:  # The edge of a table, a tank's wall or a rock.
        across = np.linspace(-1, 1, size, dtype=np.float32)
        slope = rng.normal() * across + rng.normal() * across[:, None]
        border = slope + rng.uniform(0, 0.5) * fractal_noise(rng, size, size, 0.5) > rng.uniform(0, 0.8)
        ground[border] = _one_ground(rng, size, photographs)[border]
    if rng.random() < 0.2:
        _scribble(ground, rng)
    return blur(ground, rng.uniform(1, 4)) if rng.random() < 0.2 else ground


def cut_from(photographs: Sequence[Path], size: int, rng: np.random.Generator, least: float = 0.25) -> Pixels:
    """A square of one of them, whose side is at least the share `least` of the short side, at any quarter turn."""
    pixels = read_image(photographs[int(rng.integers(len(photographs)))], 2 * size).pixels
    side = max(int(min(pixels.shape[:2]) * rng.uniform(least, 1)), 1)
    top, left = (rng.integers(length - side + 1) for length in pixels.shape[:2])
    square = cv2.resize(pixels[top : top + side, left : left + side], (size, size), interpolation=cv2.INTER_AREA)
    return np.ascontiguousarray(np.rot90(square, int(rng.integers(4))), np.uint8)


def _one_ground(rng: np.random.Generator, size: int, photographs: Sequence[Path]) -> Pixels:
    kind = rng.random()
    if kind < 0.22 and photographs:
        square = cut_from(photographs, size, rng)
        return np.ascontiguousarray(square[..., rng.permutation(3)]) if rng.random() < 0.5 else square
    if kind < 0.36:
        return random_background(rng, size, size)
    if kind < 0.54:
        colour = np.full(3, rng.choice([255, 240, 15])) if rng.random() < 0.5 else random_colour(rng) + 40
        return np.full((size, size, 3), colour.clip(0, 255), np.uint8)
    return _mud(rng, size) if kind < 0.74 else _litter(rng, size)


def _mud(rng: np.random.Generator, size: int) -> Pixels:
    """Sand, mud or weathered rock: two colours mixed by noise, on a rough surface lit from one side."""
    mix = (0.5 + rng.uniform(0.1, 0.6) * fractal_noise(rng, size, size, rng.uniform(0.5, 1.1))).clip(0, 1)[..., None]
    first, second = (random_colour(rng).astype(np.float32) for _ in range(2))
    slope = np.gradient(fractal_noise(rng, size, size, rng.uniform(0.6, 1.1)), axis=0)
    light = 1 + slope / slope.std() * np.float32(rng.uniform(0, 0.3))
    return ((first + mix * (second - first)) * light[..., None]).clip(0, 255).astype(np.uint8)


def _litter(rng: np.random.Generator, size: int) -> Pixels:
    """Gravel, fallen leaves, twigs or weed: many small shapes, each casting a shadow on those before it."""
    ground, palette = _mud(rng, size), [random_colour(rng) for _ in range(3)]
    typical, stretch, lean = np.exp(rng.uniform(1.5, 3.6)), rng.choice([1.3, 1.5, 2.5, 10]), rng.uniform(0.2, 3)
    corners = np.exp(2j * np.pi * np.arange(9) / 9)
    for _ in range(int(min(rng.uniform(0.1, 0.8) * (size / typical) ** 2, 700))):
        blob = corners * rng.uniform(0.7, 1.2, 9) * typical * np.exp(rng.normal(0, 0.45))
        blob = (blob.real * stretch**0.5 + 1j * blob.imag / stretch**0.5) * np.exp(1j * rng.normal(0, lean))
        points = (np.c_[blob.real, blob.imag] + rng.uniform(0, size, 2)).astype(np.int32)
        colour = palette[rng.integers(3)] * rng.uniform(0.5, 1.4)
        cv2.fillPoly(ground, [points + 1 + int(typical / 8)], (colour * 0.25).tolist(), cv2.LINE_AA)
        cv2.fillPoly(ground, [points], colour.tolist(), cv2.LINE_AA)
    grain = np.exp(fractal_noise(rng, size, size, 1.0) * np.float32(rng.uniform(0.1, 0.4)))
    return (blur(ground, rng.uniform(0.6, 1.6)) * grain[..., None]).clip(0, 255).astype(np.uint8)


def _scribble(ground: Pixels, rng: np.random.Generator) -> None:
    """Captions, and the marks of a ruler."""
    size, ink = len(ground), [int(rng.choice([10, 245]))] * 3
    for _ in range(rng.integers(1, 6)):
        text = "".join(rng.choice(list(string.ascii_letters + "  0123456789"), rng.integers(3, 20)))
        corner = rng.integers(size, size=2).tolist()
        cv2.putText(ground, text, corner, int(rng.integers(8)), rng.uniform(0.4, 1), ink, 1, cv2.LINE_AA)
    if rng.random() < 0.5:
        top, pitch = int(rng.integers(size)), int(rng.integers(4, 9))
        cv2.rectangle(ground, (0, top), (size, top + 6 * pitch), (random_colour(rng) + 90).tolist(), -1)
        for mark, x in enumerate(range(0, size, pitch)):
            cv2.line(ground, (x, top), (x, top + pitch * (2 if mark % 5 else 3)), (20, 20, 20))
