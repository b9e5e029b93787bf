"""From a picture to the network's input: the same for training, evaluation and prediction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from crayfish_mm.common.images import Pixels

Resize = Literal["letterbox", "stretch"]

GREY = (114, 114, 114)
STRIDE = 32
"""The coarsest stride of any network. Both sides of an input are multiples of it."""


@dataclass(frozen=True)
class ResizePlan:
    """How an original of `width` x `height` lies in the input: resized, in the top-left corner."""

    width: int
    height: int
    resized_width: int
    resized_height: int

    @classmethod
    def fit(cls, width: int, height: int, size: int, resize: Resize) -> "ResizePlan":
        """`letterbox` makes the long side `size` and keeps the aspect; `stretch` makes both sides `size`."""
        if resize == "stretch":
            return cls(width, height, size, size)
        ratio = size / max(width, height)
        return cls(width, height, max(round(width * ratio), 1), max(round(height * ratio), 1))

    @property
    def scale(self) -> tuple[float, float]:
        """Input pixels per original pixel, along x and y."""
        return self.resized_width / self.width, self.resized_height / self.height

    @property
    def long_side_needed(self) -> int:
        """How far a decoder may reduce the original without leaving either side too short."""
        return round(max(self.width, self.height) * max(self.scale))

    @property
    def input_shape(self) -> tuple[int, int]:
        """Height and width, padded only as far as the stride needs."""
        return -(-self.resized_height // STRIDE) * STRIDE, -(-self.resized_width // STRIDE) * STRIDE

    def resize(self, pixels: Pixels) -> Pixels:
        """Resize the original, or any reduction of it.

        Halving first filters as a JPEG's reduced decoding does, so a file and its full-size array give like inputs.
        """
        while pixels.shape[1] >= 2 * self.resized_width and pixels.shape[0] >= 2 * self.resized_height:
            half = (pixels.shape[1] // 2, pixels.shape[0] // 2)
            pixels = np.asarray(cv2.resize(pixels, half, interpolation=cv2.INTER_LINEAR))
        return np.asarray(cv2.resize(pixels, (self.resized_width, self.resized_height)))

    def pad(self, resized: Pixels) -> Pixels:
        height, width = self.input_shape
        below, right = height - self.resized_height, width - self.resized_width
        return np.asarray(cv2.copyMakeBorder(resized, 0, below, 0, right, cv2.BORDER_CONSTANT, value=GREY))


def batches_by_shape(plans: Sequence[ResizePlan], batch_size: int) -> list[list[int]]:
    """Indices into `plans`. Only inputs of one shape share a batch, so none is padded more than it would be alone."""
    by_shape: dict[tuple[int, int], list[int]] = {}
    for index, plan in enumerate(plans):
        by_shape.setdefault(plan.input_shape, []).append(index)
    return [
        group[start : start + batch_size] for group in by_shape.values() for start in range(0, len(group), batch_size)
    ]
