"""A drawn animal that crawls and turns on the belt. It is painted once, and moved as a whole."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from crayfish_mm.common.images import Pixels
from crayfish_mm.data.sample.anatomy import Crayfish
from crayfish_mm.data.sample.painting import Coat, Light, paint

_SIDE = 480
_PACE, _TURN = 3.0, 0.03  # The most in one frame: pixels, and radians.
_BOUT = 12.0  # It goes to and fro, and so stays within this many frames' crawl of its place.


@dataclass(frozen=True)
class Crawler:
    """In frame `frame` it lies where it was drawn, around `origin`.

    Attributes:
        on_black: Its picture on black, and `clear` is how much of the ground shows through, shadow included.
        pace: Its move in one frame, and `turn` the angle.
    """

    origin: complex
    frame: int
    on_black: Pixels
    clear: Pixels
    pace: complex
    turn: float

    @classmethod
    def of(cls, animal: Crayfish, frame: int, coat: Coat, light: Light, rng: np.random.Generator) -> Self:
        black, white = (np.full((_SIDE, _SIDE, 3), level, np.uint8) for level in (0, 255))
        for ground in (black, white):
            paint(ground, animal.moved(_SIDE / 2 * (1 + 1j) - animal.origin, 1), coat, light)
        pace = animal.heading / abs(animal.heading) * _PACE * rng.uniform(-0.5, 1)
        return cls(
            animal.origin, frame, black, np.asarray(cv2.subtract(white, black)), pace, _TURN * rng.uniform(-1, 1)
        )

    def place(self, points: np.ndarray, frame: int) -> np.ndarray:
        """Where these points of the drawn animal lie on the belt in that frame."""
        steps = _BOUT * np.sin((frame - self.frame) / _BOUT)
        return self.origin + self.pace * steps + (points - self.origin) * np.exp(1j * self.turn * steps)

    def draw(self, pixels: Pixels, left: int, frame: int) -> None:
        """On a picture of the belt that starts at x = `left`."""
        height, width = pixels.shape[:2]
        if not -_SIDE / 2 < self.origin.real - left < width + _SIDE / 2:
            return
        corner, next_pixel = self.place(self.origin - _SIDE / 2 * (1 + 1j) + np.array([0, 1]), frame) - left
        turn = next_pixel - corner
        warp = np.array([[turn.real, -turn.imag, corner.real], [turn.imag, turn.real, corner.imag]])
        clear = cv2.warpAffine(self.clear, warp, (width, height), borderValue=(255, 255, 255))
        cv2.add(
            cv2.multiply(pixels, clear, scale=1 / 255), cv2.warpAffine(self.on_black, warp, (width, height)), pixels
        )
