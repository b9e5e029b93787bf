"""From pixels to millimetres. Everything is measured in pixels first, and converted here."""

import math
from dataclasses import fields, replace

from crayfish_mm.animals.record import Animal, Claw
from crayfish_mm.common.errors import CrayfishError

_POWERS = {"length": 1, "area": 2}  # By the last word of a field's name.


def checked_scale(mm_per_pixel: float | None) -> float | None:
    if mm_per_pixel is not None and not 0 < mm_per_pixel < math.inf:
        raise CrayfishError(f"the millimetres per pixel must be a number above 0, not {mm_per_pixel}")
    return mm_per_pixel


def in_millimetres(animal: Animal, mm_per_pixel: float) -> Animal:
    left, right = (_scaled(claw, mm_per_pixel) for claw in animal.claws.values())
    return replace(_scaled(animal, mm_per_pixel), unit="mm", left_claw=left, right_claw=right)


def _scaled[Measured: (Animal, Claw)](measured: Measured, factor: float) -> Measured:
    scaled = {
        each.name: value * factor**power
        for each in fields(measured)
        if (power := _POWERS.get(each.name.rpartition("_")[2])) and (value := getattr(measured, each.name))
    }
    return replace(measured, **scaled)
