"""Evidence that a claw is not there: bare ground in every place where its arm could lie.

Colours are learnt afresh around each animal, from its own outlined parts and from the ground beside it, so nothing is
assumed about shells, trays or light. The work is done on a small grid that turns and scales with the animal. Places on
it are in lengths of the cephalothorax, from the middle of the cut line, with the head towards +x and the side in
question towards +y.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from crayfish_mm.animals.grouping import PartGroup
from crayfish_mm.animals.parts import Part, Points, fill
from crayfish_mm.common.images import Pixels
from crayfish_mm.detection.resize import ResizePlan

_CELLS = 40  # Per length of the cephalothorax.
_CORNER, _SHAPE = -1.2 - 1.7j, (round(3.4 * _CELLS), round(3.6 * _CELLS))
_PLACES = _CORNER + (np.arange(_SHAPE[1]) + 1j * np.arange(_SHAPE[0])[:, None]) / _CELLS
# The ground's colours are not learnt here, where the claw itself or something that hides it may lie.
_CLAWS_QUARTER = (_PLACES.real > -0.2) & (_PLACES.imag > -0.4)

# Each row of `_ARMS` holds the cells of one way that the arm could lie, from beside the head to straight out.
_SHOULDERS = np.linspace(0.5, 0.74, 4) + 0.18j
_STRIP = (np.linspace(0.12, 0.5, 16)[:, None] + 1j * np.linspace(-0.04, 0.04, 5)).ravel()
_STRIPS = _SHOULDERS[:, None, None] + np.exp(1j * np.linspace(0.2, 1.5, 14))[:, None] * _STRIP
_ARMS = ((_STRIPS - _CORNER) * _CELLS).reshape(-1, len(_STRIP)).round()
_ARM_CELLS = _ARMS.imag.astype(int), _ARMS.real.astype(int)

# An arm fills its strip, while antennae and the legs of neighbours only cross it.
_MOST_FILLED = 0.6
_LARGEST_LEG = 0.08  # An area. A larger "leg" may be the claw.
_LEAST_RECOGNISED = 0.7  # The share of the shell that its colours must tell from the ground.

_LEVELS = 16  # Of each of red, green and blue.
_RARE = 2e-4  # A colour that is rarer than this on the ground is something else, even if it is not the shell's.
_ODDS = 2.0
_MARGIN = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class NetworkInput:
    """The network's input, and how the original lies in it."""

    pixels: Pixels
    plan: ResizePlan

    def colours_at(self, points: Points) -> NDArray[np.intp]:
        """A number for the colour at each of a grid of points of the original."""
        plan = self.plan
        places = (np.dstack([points.real, points.imag]) * plan.scale - 0.5).astype(np.float32)
        unpadded = self.pixels[: plan.resized_height, : plan.resized_width]
        rgb = cv2.remap(unpadded, places[..., 0], places[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return np.asarray(rgb // (256 // _LEVELS), np.intp) @ np.array([_LEVELS**2, _LEVELS, 1], np.intp)


def place_is_bare(
    group: PartGroup,
    side: str,
    covers: Sequence[Part],
    outlined: Sequence[Part],
    size: tuple[int, int],
    picture: NetworkInput | None,
) -> bool:
    """Whether the arm on that side could lie nowhere without being noticed.

    Args:
        covers: The trunks and claws that are not this animal's, which could hide the claw or be it.
        outlined: All parts nearby, whose colours are not the ground's.
        size: The original's width and height.
        picture: Without it, the outlines are taken to be all that there is to see.
    """
    along = group.heading * group.size
    across = along * (-1j if side == "left" else 1j)

    def cells_of(parts: Iterable[Part]) -> NDArray[np.uint8]:
        rings = (ring - group.cut for part in parts for ring in part.rings)
        return fill((((r / along).real + 1j * (r / across).real - _CORNER) * _CELLS for r in rings), _SHAPE)

    points = group.cut + along * _PLACES.real + across * _PLACES.imag
    in_picture = (points.real >= 0) & (points.real < size[0]) & (points.imag >= 0) & (points.imag < size[1])
    hidden = ~in_picture | (cells_of(covers) > 0)
    if picture:
        shell = in_picture & (cv2.erode(cells_of([*group.trunk, *group.claws.values()]), _MARGIN) > 0)
        ground = in_picture & (cv2.dilate(cells_of(outlined), _MARGIN) == 0) & ~_CLAWS_QUARTER
        if shell.any() and ground.any():
            colours = picture.colours_at(points)
            on_ground = _shares(colours[ground])
            not_ground = ((_shares(colours[shell]) > _ODDS * on_ground) | (on_ground < _RARE))[colours]
            if (recognised := not_ground[shell].mean()) >= _LEAST_RECOGNISED:
                legs = cells_of(leg for leg in group.legs if leg.area < _LARGEST_LEG * group.size**2) > 0
                filled = (hidden | (not_ground & ~legs))[_ARM_CELLS].mean(axis=1)
                return bool(filled.max() < _MOST_FILLED * recognised)
        # A claw would not stand out here. The model's silence counts only if it did find the other claw.
        if not group.claws:
            return False
    return not hidden[_ARM_CELLS].any()


def _shares(colours: NDArray[np.intp]) -> NDArray[np.floating]:
    """How common each colour is among these. Neighbouring colours share their counts, since light varies."""
    shares: NDArray[np.floating] = np.bincount(colours, minlength=_LEVELS**3).reshape((_LEVELS,) * 3) / len(colours)
    blur = np.eye(_LEVELS) * 0.6 + (np.eye(_LEVELS, k=1) + np.eye(_LEVELS, k=-1)) * 0.2
    for _ in range(3):  # Each product blurs the first axis, and moves it to the end.
        shares = np.tensordot(shares, blur, (0, 0))
    return shares.ravel()
