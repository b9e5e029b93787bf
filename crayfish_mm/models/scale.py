"""The model sizes n, s, m, l and x."""

import math
import sys
from dataclasses import dataclass

from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.registry import MODELS, Spec, parameters_of


@dataclass(frozen=True)
class Scale:
    """Turns the nominal widths and repeat counts that a network is written with into real ones.

    Attributes:
        depth: The factor on repeat counts.
        width: The factor on channels.
        cap: The most nominal channels that a layer may have.
        nested: Whether every C3k2 block chains C3k blocks in place of bottlenecks.
    """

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


def scale_named(name: str | None) -> Scale:
    """None keeps widths and repeats as they are written."""
    if name is None:
        return Scale(depth=1.0, width=1.0, cap=sys.maxsize, nested=False)
    if name not in SCALES:
        raise CrayfishError(f"unknown scale {name!r}. {suggest(str(name), SCALES)}")
    return SCALES[name]


def scale_argument(spec: Spec, scale: Scale) -> dict[str, Scale]:
    """The model's scale as a keyword argument for this part, unless `scale` means something else to the part."""
    parameter = parameters_of(MODELS, spec).get("scale")
    if parameter is None:
        return {}
    left_open = parameter.default is parameter.empty and "scale" not in spec
    return {"scale": scale} if left_open or parameter.annotation in (Scale, "Scale") else {}
