"""Whether the picture itself shows a claw where the model outlined none.

Colours are learnt afresh around each animal, from its own outlined parts and from the ground beside it, so nothing is
assumed about shells, trays or light. Places are in lengths of the cephalothorax, from the middle of the cut line, with
the head towards +x and the side in question towards +y.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from crayfish_mm.runtime.grouping import Group
from crayfish_mm.runtime.images import Pixels
from crayfish_mm.runtime.parts import Part, Points
from crayfish_mm.runtime.preprocess import Frame

_CELLS = 40  # Per length of the cephalothorax.
_CORNER, _SHAPE = -1.2 - 1.7j, (round(3.4 * _CELLS), round(3.6 * _CELLS))
_PLACES = _CORNER + (np.arange(_SHAPE[1]) + 1j * np.arange(_SHAPE[0])[:, None]) / _CELLS
_FROM_SHOULDER = _PLACES - (0.65 + 0.15j)
# Wherever a claw is held, from beside the head to straight out, its arm crosses this sector.
_REACH = (np.abs(_FROM_SHOULDER) < 1.0) & (np.abs(np.angle(_FROM_SHOULDER) - 0.7) < 0.9)

_LEVELS = 16  # Of each of red, green and blue.
_ANY_COLOUR = 0.1  # The chance that what hides or is the claw has none of the shell's colours.
_ODDS = 2.0
_THICKER_THAN_A_LEG = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
_MARGIN = np.ones((3, 3), np.uint8)
_LEAST_CLAW = 0.02  # An area. A whole claw has about 0.2.
_LEAST_RECOGNISED = 0.6


@dataclass(frozen=True)
class Picture:
    """The network's input, and how the original lies in it."""

    pixels: Pixels
    frame: Frame

    def shows_ground(self, group: Group, side: str, outlined: Sequence[Part]) -> bool | None:
        """Whether there is only ground where that claw would be, apart from the `outlined` parts and thin things.

        None if the animal is so like the ground that a claw would not stand out.
        """
        along = group.heading * group.size
        across = along * (-1j if side == "left" else 1j)

        def cells(points: Points) -> NDArray[np.int32]:
            places = (
                ((points - group.cut) / along).real + 1j * ((points - group.cut) / across).real - _CORNER
            ) * _CELLS
            return np.c_[places.real, places.imag].round().astype(np.int32)

        def filled(parts: Sequence[Part]) -> NDArray[np.uint8]:
            mask = np.zeros(_SHAPE, np.uint8)
            for ring in (ring for part in parts for ring in part.rings):
                cv2.fillPoly(mask, [cells(ring)], (1,))
            return mask

        colours, in_picture = self._colours(group.cut + along * _PLACES.real + across * _PLACES.imag)
        shell = in_picture & (cv2.erode(filled([*group.trunk, *group.claws.values()]), _MARGIN) > 0)
        free = in_picture & (cv2.dilate(filled(outlined), _MARGIN) == 0)
        ground = free & ~_REACH
        if not shell.any() or not ground.any():
            return None
        on_shell = (1 - _ANY_COLOUR) * _chances(colours[shell]) + _ANY_COLOUR / _LEVELS**3
        not_ground = (on_shell > _ODDS * _chances(colours[ground]))[colours]
        thick = cv2.morphologyEx((not_ground & free).view(np.uint8), cv2.MORPH_OPEN, _THICKER_THAN_A_LEG)
        if np.count_nonzero(thick[_REACH]) >= _LEAST_CLAW * _CELLS**2:
            return False
        return True if not_ground[shell].mean() >= _LEAST_RECOGNISED else None

    def _colours(self, points: Points) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """The number of the colour at each of the original's `points`, and whether the point is in the picture."""
        frame = self.frame
        in_picture = (
            (points.real >= 0) & (points.real < frame.width) & (points.imag >= 0) & (points.imag < frame.height)
        )
        x, y = points.real * frame.scale[0] - 0.5, points.imag * frame.scale[1] - 0.5
        picture = self.pixels[: frame.resized_height, : frame.resized_width]
        rgb = cv2.remap(
            picture, np.dstack([x, y]).astype(np.float32), None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        )
        return np.ravel_multi_index(tuple(np.moveaxis(rgb // (256 // _LEVELS), 2, 0)), (_LEVELS,) * 3), in_picture


def _chances(colours: NDArray[np.intp]) -> NDArray[np.floating]:
    """How common each colour is among these. Neighbouring colours share their counts, since light varies."""
    counts = np.bincount(colours, minlength=_LEVELS**3).reshape((_LEVELS,) * 3) / len(colours)
    blur = np.eye(_LEVELS) * 0.6 + (np.eye(_LEVELS, k=1) + np.eye(_LEVELS, k=-1)) * 0.2
    for _ in range(3):  # Each product blurs the first axis, and moves it to the end.
        counts = np.tensordot(counts, blur, (0, 0))
    return counts.ravel()
