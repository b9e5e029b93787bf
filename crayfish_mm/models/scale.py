"""The model sizes n, s, m, l and x."""

import math
from dataclasses import dataclass

from crayfish_mm.common.errors import CrayfishError, suggest


@dataclass(frozen=True)
class Scale:
    """Turns a layer table's nominal widths and repeat counts into real ones. `nested` puts C3k in every C3k2."""

    depth: float
    width: float
    cap: int
    nested: bool

    def channels(self, nominal: int) -> int:
        return 8 * math.ceil(min(nominal, self.cap) * self.width / 8)

    def repeats(self, nominal: int) -> int:
        return max(round(nominal * self.depth), 1)


SCALES = {
    "n": Scale(0.5, 0.25, 1024, nested=False),
    "s": Scale(0.5, 0.5, 1024, nested=False),
    "m": Scale(0.5, 1.0, 512, nested=True),
    "l": Scale(1.0, 1.0, 512, nested=True),
    "x": Scale(1.0, 1.5, 512, nested=True),
}


def scale_named(name: str) -> Scale:
    if name not in SCALES:
        raise CrayfishError(f"unknown scale {name!r}. {suggest(str(name), SCALES)}")
    return SCALES[name]
