"""Each plate's surface as a small map of slope and tone. It is worked out once, so detail costs nothing per picture."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from crayfish_mm.data.sample.plates import Mark, Plate, Points, rounded

type Field = NDArray[np.float32]

SHIFT = 4
"""The fractional bits in the points of `fixed_point`."""

_RESOLUTION = 340  # Map pixels in a body length: a little more than a picture has, so that warping does not alias.
_FINE = 3  # Maps are made this many times larger, then reduced.
_MARGIN = 0.022


@dataclass(frozen=True)
class Relief:
    """A plate's map, whose top left corner is at the plate's point `corner` and whose pixels are `step` long.

    `texels` is (height, width, 4): the x and y of the surface normal, tone and coverage, all multiplied by coverage.
    Around the plate the tone is negative, which darkens what it lies on as a contact shadow would.
    """

    texels: Field
    corner: complex
    step: float


def fixed_point(points: Points) -> NDArray[np.int32]:
    """Continuous coordinates as OpenCV draws them with `shift=SHIFT`: its whole numbers are pixel centres."""
    return np.rint((points - (0.5 + 0.5j)) * 2**SHIFT).view(float).reshape(-1, 2).astype(np.int32)


def blur(field: NDArray, sigma: float) -> NDArray:
    return cv2.GaussianBlur(field, (0, 0), sigma)


@cache
def relief(plate: Plate, variant: int) -> Relief:
    """`variant` picks one scattering of the tubercles and blotches."""
    rng = np.random.default_rng(variant)
    inside, height, corner = _bare(plate)
    tone = np.full_like(inside, plate.tone)
    for mark in plate.marks:
        stroke = _stroke(mark, corner, inside.shape)
        height = height + stroke * (mark.rise * mark.width * _RESOLUTION)
        tone += stroke * mark.tone
    if plate.tubercle:
        bumps = _tubercles(plate.tubercle * _RESOLUTION, inside.shape, rng)
        height = height + bumps * (0.55 * plate.tubercle * _RESOLUTION)
        tone += bumps * plate.tubercle_tone
    blotches = blur(rng.standard_normal(inside.shape, np.float32), 2.5)
    height = height + 0.5 * blotches
    spread = blur(inside, 2.4)
    tone += 0.22 * blotches - 0.2 * (1 - blur(inside, 1.2))
    down, right = np.gradient(height)
    length = np.sqrt(1 + right**2 + down**2)
    shadow = 0.42 * spread * (1 - inside)
    texels = np.stack([-right / length * inside, -down / length * inside, tone * inside - shadow, inside], axis=-1)
    return Relief(texels.astype(np.float32), corner, 1 / _RESOLUTION)


@cache
def _bare(plate: Plate) -> tuple[Field, Field, complex]:
    """Coverage, height in map pixels, and the map's corner.

    The height is the root of u, where the Laplacian of u is -2 inside the outline and u is 0 outside: that gives a
    strip of any width a circular section. Repeated blurring solves it, coarsely first.
    """
    corner = complex(plate.outline.real.min() - _MARGIN, plate.outline.imag.min() - _MARGIN)
    outline = (plate.outline - corner) * _RESOLUTION
    columns, rows = (int(side.max() + _MARGIN * _RESOLUTION) + 1 for side in (outline.real, outline.imag))
    fine = np.zeros((rows * _FINE, columns * _FINE), np.uint8)
    cv2.fillPoly(fine, [fixed_point(outline * _FINE)], (255,), shift=SHIFT)
    inside = (cv2.resize(fine, (columns, rows), interpolation=cv2.INTER_AREA) / 255).astype(np.float32)
    squared = np.zeros_like(inside)
    coarse = rows / 16
    for sigma in [coarse] * 40 + [coarse / 2] * 10 + [0.8] * 6:
        along = sigma * (0.18 if plate.ring else 1)
        squared = (cv2.GaussianBlur(squared, (0, 0), along, sigmaY=sigma) + sigma**2) * inside
    return inside, blur(np.sqrt(squared), 0.8) * plate.depth, corner


def _stroke(mark: Mark, corner: complex, shape: tuple[int, ...]) -> Field:
    """1 along the mark, fading to 0 beside it."""
    width = mark.width * _RESOLUTION
    path = (rounded(np.concatenate([mark.path[:1], mark.path]), closed=False) - corner) * _RESOLUTION
    fine = np.zeros((shape[0] * _FINE, shape[1] * _FINE), np.uint8)
    cv2.polylines(fine, [fixed_point(path * _FINE)], False, (255,), round(width * _FINE), shift=SHIFT)
    stroke = cv2.resize(fine, shape[::-1], interpolation=cv2.INTER_AREA).astype(np.float32) / 255
    return blur(stroke, max(0.25 * width, 0.5))


def _tubercles(radius: float, shape: tuple[int, ...], rng: np.random.Generator) -> Field:
    """Bumps of uneven size, on a shaken grid so that they seldom touch."""
    fine = np.zeros((shape[0] * _FINE, shape[1] * _FINE), np.uint8)
    gap = max(3.7 * radius, 5.5)
    rows, columns = np.mgrid[0 : shape[0] : gap, 0 : shape[1] : gap]
    centres = (columns + 1j * rows).ravel() + gap * (rng.uniform(-0.38, 0.38, (rows.size, 2)) @ [1, 1j])
    for centre, size in zip(centres * _FINE, rng.uniform(0.4, 1.2, rows.size), strict=True):
        cv2.circle(fine, (round(centre.real), round(centre.imag)), round(size * radius * _FINE), (255,), -1)
    return blur(cv2.resize(fine, shape[::-1], interpolation=cv2.INTER_AREA).astype(np.float32) / 255, 0.6)
