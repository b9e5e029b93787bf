"""Telling a covered lens from an empty belt. Neither shows an animal, but only the belt looks as it did before."""

import numpy as np

from crayfish_mm.common.images import Pixels

_SAMPLES = 24  # Along the picture's short side.
_OTHER_COLOUR = 30  # Levels of 255, in any channel.
_CLEAR_TEXTURE, _LOST_TEXTURE = 6.0, 0.3  # Levels between neighbouring samples; and the share of that which is left.
_LEARNING_RATE = 0.1


class CoverDetector:
    """Learns the belt's usual colour and texture, and follows slow changes of the light."""

    def __init__(self) -> None:
        self._usual: np.ndarray | None = None

    def is_covered(self, pixels: Pixels, shows_animals: bool) -> bool:
        step = max(min(pixels.shape[:2]) // _SAMPLES, 1)
        samples = pixels[::step, ::step].astype(np.float32)
        # Medians, so that the animals do not count.
        look = np.append(np.median(samples, axis=(0, 1)), np.median(np.abs(np.diff(samples[..., 1]))))
        usual = look if self._usual is None else self._usual
        recoloured = np.abs(look - usual)[:3].max() > _OTHER_COLOUR
        blurred = usual[3] > _CLEAR_TEXTURE and look[3] < _LOST_TEXTURE * usual[3]
        if (recoloured or blurred) and not shows_animals:
            return True
        self._usual = usual + _LEARNING_RATE * (look - usual)
        return False
