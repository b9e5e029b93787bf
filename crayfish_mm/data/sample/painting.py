"""Painting a posed crayfish onto a picture: its colours, the light on its wet shell, and its shadow."""

from cmath import rect
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from crayfish_mm.common.images import Pixels
from crayfish_mm.data.sample.anatomy import Crayfish, Placed
from crayfish_mm.data.sample.relief import SHIFT, Field, blur, fixed_point, relief

_RAMP_TONES = (0, 0.25, 0.5, 0.7, 0.84, 1)
_RAMPS = np.array(
    [
        [(10, 6, 8), (62, 14, 16), (148, 30, 24), (224, 78, 44), (222, 168, 132), (250, 240, 220)],  # Mature.
        [(20, 6, 6), (112, 20, 14), (200, 50, 24), (240, 108, 52), (234, 182, 142), (252, 242, 224)],  # Bright red.
        [(10, 9, 7), (50, 36, 22), (116, 74, 38), (192, 116, 60), (208, 174, 128), (246, 240, 220)],  # Young and brown.
    ]
)
_VARIANTS = 3
_NORMALS = 96  # Directions along each side of a light's table.
_UNCOVERED = np.array([[0, 0, 0, -1, 1]] * 4, np.float32)


@dataclass(frozen=True)
class Coat:
    """An animal's looks: `ramp` is (256, 3) RGB by tone, `gloss` scales its highlights."""

    ramp: Field
    gloss: float
    variant: int


@dataclass(frozen=True)
class Light:
    """One lamp.

    Attributes:
        table: (_NORMALS ** 2, 2) diffuse and specular brightness, by the y and then the x of the surface normal.
        shadow_shift: How far shadows fall from the animal, in body lengths.
        shadow_depth: The share of the light that a full shadow takes away.
    """

    table: Field
    shadow_shift: complex
    shadow_depth: float


def random_coat(rng: np.random.Generator) -> Coat:
    colours = np.tensordot(rng.dirichlet([1.1, 0.6, 0.35]), _RAMPS, 1) * rng.uniform(0.92, 1.08)
    return coat_of(colours, rng.uniform(0.55, 1), rng)


def coat_of(colours: NDArray[np.floating], gloss: float, rng: np.random.Generator) -> Coat:
    """`colours` are (6, 3) RGB, from the darkest grooves to the palest spots. The third is the shell's own."""
    ramp = np.stack([np.interp(np.linspace(0, 1, 256), _RAMP_TONES, channel) for channel in colours.T], axis=1)
    return Coat(ramp.astype(np.float32), gloss, int(rng.integers(_VARIANTS)))


def random_light(rng: np.random.Generator) -> Light:
    towards, tilt = rect(1, rng.uniform(0, 2 * np.pi)), rng.uniform(0.45, 0.85)
    y, x = np.mgrid[-1 : 1 : _NORMALS * 1j, -1 : 1 : _NORMALS * 1j].astype(np.float32)
    sideways, up = x * towards.real + y * towards.imag, np.sqrt(np.maximum(1 - x**2 - y**2, 0))

    def facing(angle: float) -> Field:
        return np.maximum(sideways * np.sin(angle) + up * np.cos(angle), 0.2)

    diffuse = 0.26 + 0.2 * up + 0.68 * facing(tilt)
    specular = 170 * facing(tilt / 2) ** 110 + 26 * facing(tilt / 2) ** 12 + 30 * facing(-0.9) ** 24
    table = np.stack([diffuse, specular], axis=-1).reshape(-1, 2).astype(np.float32)
    return Light(table, -towards * 0.04 * np.tan(tilt), rng.uniform(0.4, 0.6))


def paint(canvas: Pixels, animal: Crayfish, coat: Coat, light: Light) -> NDArray:
    """Lay the animal, whose frame is the canvas's pixels, on top of what is there.

    Returns how much of each pixel it covers, from 0 to 255.
    """
    surface = np.zeros((*canvas.shape[:2], 4), np.float32)
    for part in animal.parts:
        for placed in part.plates:
            _stamp(surface, placed, coat.variant)
    coverage = cv2.convertScaleAbs(cv2.extractChannel(surface, 3), alpha=255)
    _cast_shadow(canvas, coverage, abs(animal.heading), light)
    _shade(canvas, surface, np.flatnonzero(coverage > 3), coat, light)
    _draw_antennae(canvas, animal, coat)
    return coverage


def _stamp(surface: Field, placed: Placed, variant: int) -> None:
    """Put one plate's relief over `surface`, which has the channels of `Relief.texels`."""
    source = relief(placed.plate, variant)
    rows, columns = source.texels.shape[:2]
    start, right, down = placed.at(source.corner), placed.along * source.step, placed.across * source.step
    corners = [start + x * right + y * down for x in (0, columns) for y in (0, rows)]
    xs, ys = [int(corner.real) for corner in corners], [int(corner.imag) for corner in corners]
    left, top = max(min(xs), 0), max(min(ys), 0)
    window = surface[top : max(*ys, 0), left : max(*xs, 0)]
    if not window.size:
        return
    first = start + (right + down) / 2 - complex(left + 0.5, top + 0.5)
    to_window = np.array([[right.real, down.real, first.real], [right.imag, down.imag, first.imag]])
    texels = cv2.warpAffine(source.texels, to_window, (window.shape[1], window.shape[0]))
    x, y = right / abs(right), down / abs(down)
    turn_normals = np.array([[x.real, y.real, 0, 0], [x.imag, y.imag, 0, 0], [0, 0, 1, placed.pale], [0, 0, 0, 1]])
    np.multiply(window, cv2.transform(texels, _UNCOVERED), out=window)
    np.add(window, cv2.transform(texels, turn_normals), out=window)


def _cast_shadow(canvas: Pixels, coverage: NDArray, body_length: float, light: Light) -> None:
    height, width = coverage.shape
    small = cv2.resize(coverage, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    shift = light.shadow_shift * body_length / 4
    fallen = cv2.warpAffine(small, np.array([[1, 0, shift.real], [0, 1, shift.imag]]), small.shape[::-1])
    lit = cv2.addWeighted(blur(fallen, 1.3), -light.shadow_depth, blur(small, 2.2), -0.25, 255)
    cv2.multiply(canvas, cv2.resize(cv2.merge([lit] * 3), (width, height)), canvas, 1 / 255)


def _shade(canvas: Pixels, surface: Field, covered: NDArray[np.intp], coat: Coat, light: Light) -> None:
    """Light the pixels whose flat indices are `covered`."""
    x, y, tone, alpha = np.ascontiguousarray(surface.reshape(-1, 4).take(covered, axis=0).T)
    column, row = (((slope / alpha + 1) * (_NORMALS / 2)).astype(np.intp).clip(0, _NORMALS - 1) for slope in (x, y))
    diffuse, specular = light.table.take(row * _NORMALS + column, axis=0).T
    albedo = coat.ramp.take((tone / alpha * 255).astype(np.intp), axis=0, mode="clip")
    diffuse, specular, clear = diffuse * alpha, specular * alpha * coat.gloss, 1 - alpha
    for own, pixels in zip(albedo.T, canvas.reshape(-1, 3).T, strict=True):
        pixels[covered] = np.minimum(own * diffuse + specular + pixels[covered] * clear, 255)


def _draw_antennae(canvas: Pixels, animal: Crayfish, coat: Coat) -> None:
    dark, bright = coat.ramp[85].tolist(), coat.ramp[150].tolist()
    for line in animal.antennae:
        points = fixed_point(line)
        if abs(line[1] - line[0]) > 0.02 * abs(animal.heading):  # The long pair is thicker at the base.
            cv2.polylines(canvas, [points[:8]], False, dark, 2, cv2.LINE_AA, SHIFT)
        cv2.polylines(canvas, [points], False, dark, 1, cv2.LINE_AA, SHIFT)
        cv2.polylines(canvas, [points[:14]], False, bright, 1, cv2.LINE_AA, SHIFT)
