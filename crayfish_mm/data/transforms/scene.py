"""What transforms work on: pictures placed on a canvas by matrices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from crayfish_mm.common.images import Pixels
from crayfish_mm.data.records import Instance
from crayfish_mm.detection.resize import GREY, ResizePlan

Matrix = NDArray[np.float64]
"""(3, 3) affine map of continuous (x, y, 1)."""

_TILT = 10.0  # degrees


def shift(x: float, y: float) -> Matrix:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def turn(degrees: float) -> NDArray[np.float64]:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin], [sin, cos]])


@dataclass
class Layer:
    """A picture resized by `plan`, its labels in pixels of the original, and a `matrix` onto the canvas.

    With `opacity`, from 0 to 255 for each pixel, it is blended over the layers before it. If it is `cropped`, it
    is a window of a photograph that will not come again.
    """

    pixels: Pixels
    plan: ResizePlan
    instances: Sequence[Instance]
    matrix: Matrix
    opacity: NDArray[np.uint8] | None = None
    cropped: bool = False

    @property
    def mirrored(self) -> bool:
        """Whether the canvas shows the picture's mirror image. Two mirrors cancel: they make a turn."""
        (a, b), (c, d) = self.matrix[:2, :2].tolist()
        return bool(a * d < b * c)

    def label_map(self, matrix: Matrix) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """`points @ linear + offset` takes a label's points to where `matrix` puts the resized picture."""
        return (matrix[:2, :2] * self.plan.scale).T, matrix[:2, 2]


@dataclass
class Scene:
    """One training image in the making, on a square canvas of side `size`. No layer covers another's labels.

    Attributes:
        rng: The only source of chance, which makes an image a function of the seed, the epoch and its position.
        another: Draws a further picture from the training set.
        may_mirror: False where a mirror image could not be labelled truly.
        frame: The width and height of the canvas, where a transform has given it a shape of its own.
        upright: Nothing may be turned by more than a tilt, or flipped upside down.
    """

    size: int
    layers: list[Layer]
    rng: np.random.Generator
    epoch: int
    epochs: int
    another: Callable[[], Layer]
    may_mirror: bool = True
    frame: tuple[int, int] | None = None
    upright: bool = False

    def most_turn(self, degrees: float) -> float:
        """How far a transform that asks for `degrees` either way may turn things."""
        return min(degrees, _TILT) if self.upright else degrees

    def apply(self, transform: Callable[["Scene"], None]) -> None:
        """Run a transform, and undo it if it has mirrored a picture where that is not allowed."""
        if self.may_mirror:
            transform(self)
            return
        before = [replace(layer, matrix=layer.matrix.copy()) for layer in self.layers]
        transform(self)
        if any(layer.mirrored for layer in self.layers):
            self.layers = before

    def move(self, linear: NDArray[np.floating], offset: Sequence[float] = (0, 0)) -> None:
        """Apply a (2, 2) map about the canvas's centre, and then a shift in pixels."""
        half, matrix = self.size / 2, np.eye(3)
        matrix[:2, :2] = linear
        matrix = shift(half + offset[0], half + offset[1]) @ matrix @ shift(-half, -half)
        for layer in self.layers:
            layer.matrix = matrix @ layer.matrix

    def render(self) -> Pixels:
        width, height = self.frame or (self.size, self.size)
        canvas = np.full((height, width, 3), GREY[0], np.uint8)
        for layer in self.layers:
            # OpenCV puts whole coordinates at pixel centres.
            matrix = (shift(-0.5, -0.5) @ layer.matrix @ shift(0.5, 0.5))[:2]
            if layer.opacity is None:
                cv2.warpAffine(layer.pixels, matrix, (width, height), canvas, borderMode=cv2.BORDER_TRANSPARENT)
            else:
                _blend(canvas, layer.pixels, layer.opacity, matrix)
        return canvas


def _blend(canvas: Pixels, pixels: Pixels, opacity: NDArray[np.uint8], matrix: NDArray[np.float64]) -> None:
    """Paste a layer that has transparency onto the canvas.

    Only the window that the opaque part lands in is warped.
    """
    x, y, width, height = cv2.boundingRect(opacity)
    corners = np.array([(a, b, 1) for a in (x - 1, x + width) for b in (y - 1, y + height)]) @ matrix.T
    (left, top), (right, bottom) = np.clip([corners.min(0), corners.max(0) + 1], 0, canvas.shape[1::-1]).astype(int)
    if (window := canvas[top:bottom, left:right]).size:
        matrix, size = matrix - [(0, 0, left), (0, 0, top)], window.shape[1::-1]
        weight = cv2.warpAffine(opacity, matrix, size) / np.float32(255)
        above = cv2.warpAffine(pixels, matrix, size, borderMode=cv2.BORDER_REPLICATE)
        window[:] = cv2.blendLinear(above, window, weight, 1 - weight)
