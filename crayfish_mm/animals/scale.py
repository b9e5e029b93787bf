"""From pixels to millimetres. Everything is measured in pixels first, and converted here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from crayfish_mm.animals.midline import path_length
from crayfish_mm.animals.parts import Points, unit
from crayfish_mm.animals.record import Animal, Claw, Point, size_power
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.detection.boxes import Box

_MOST_ERROR = 0.02


@dataclass(frozen=True, eq=False)
class Scale:
    """One picture's way from pixels to millimetres in the plane of the table.

    Attributes:
        homography: (3, 3). None if millimetres were asked for but this picture has no scale; `doubt` then says why.
        markers: The middle of each marker that it rests on.
        marker_mm: Their side, if they lie in this very picture.
        drift: The share by which lengths may be wrong, for each pixel of distance from the nearest marker.
    """

    homography: NDArray[np.floating] | None
    doubt: str = "no scale"
    markers: Sequence[complex] = ()
    drift: float = 0
    marker_mm: float = 0

    @classmethod
    def uniform(cls, mm_per_pixel: float) -> "Scale":
        return cls(np.diag([mm_per_pixel, mm_per_pixel, 1.0]))

    def to_plane(self, points: Points) -> Points:
        assert self.homography is not None
        x, y, w = (row[0] * points.real + row[1] * points.imag + row[2] for row in self.homography)
        return (x + 1j * y) / w

    def cropped(self, corner: complex) -> "Scale":
        """The scale of the part of its picture that starts at `corner`."""
        if self.homography is None:
            return self
        shift = np.array([[1, 0, corner.real], [0, 1, corner.imag], [0, 0, 1]])
        return replace(self, homography=self.homography @ shift, markers=[each - corner for each in self.markers])

    def is_marker(self, box: Box) -> bool:
        """Whether a model has taken a marker for something. No animal lies on one, or it would have been refused."""
        if not self.marker_mm:
            return False
        places = self.to_plane(np.array([complex(box[0] + box[2], box[1] + box[3]) / 2, *self.markers]))
        size = path_length(self.to_plane(np.array([complex(*box[:2]), complex(*box[2:])])))
        return bool(np.abs(places[1:] - places[0]).min() < 0.6 * self.marker_mm and size < 3 * self.marker_mm)

    def area_factor(self, point: complex) -> float:
        """Square millimetres in the pixel at `point`."""
        here, right, below = self.to_plane(point + np.array([0, 1, 1j]))
        return float(abs(((right - here).conjugate() * (below - here)).imag))

    def width_factor(self, line: Points) -> float:
        """Millimetres per pixel across a line. Area is length times width, in the picture and in the plane alike."""
        middle = complex(line.mean())
        along = path_length(self.to_plane(middle + np.array([0, unit(complex(line[-1] - line[0]))])))
        return self.area_factor(middle) / along


def checked_size(value: float | None, name: str = "the millimetres per pixel") -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise CrayfishError(f"{name} must be a number above 0, not {value}")
    return value


def in_millimetres(animal: Animal, scale: Scale) -> Animal:
    """Lengths are measured again along their lines in the plane. Without a scale, every size is None."""
    x1, y1, x2, y2 = animal.box
    centre = complex(x1 + x2, y1 + y2) / 2
    left, right = (_scaled(claw, scale, _line(claw.axis), centre) for claw in animal.claws.values())
    line = _line(animal.axis or animal.midline)
    scaled = replace(_scaled(animal, scale, line, centre), unit="mm", left_claw=left, right_claw=right)
    if scale.homography is None:
        return replace(scaled, part_areas=dict.fromkeys(animal.part_areas), doubts=(*animal.doubts, scale.doubt))
    far = scale.drift * min((abs(marker - centre) for marker in scale.markers), default=0) > _MOST_ERROR
    areas = {name: area and area * scale.area_factor(centre) for name, area in animal.part_areas.items()}
    return replace(scaled, part_areas=areas, doubts=(*animal.doubts, *(["far from the marker"] if far else [])))


def _line(points: Sequence[Point] | None) -> Points:
    return np.array([complex(*point) for point in points or ()])


def _scaled[Measured: (Animal, Claw)](measured: Measured, scale: Scale, line: Points, centre: complex) -> Measured:
    stretches = {"cephalothorax": line[:2], "carapace": line[:2], "abdomen": line[1:]}
    sizes: dict = {}
    for name in (each.name for each in fields(measured) if size_power(each.name)):
        own, value = stretches.get(name.partition("_")[0], line), getattr(measured, name)
        if value is None or scale.homography is None:
            sizes[name] = None
        elif name.endswith("area"):
            sizes[name] = value * scale.area_factor(complex(own.mean()) if len(own) else centre)
        else:
            sizes[name] = (
                path_length(scale.to_plane(own)) if name.endswith("length") else value * scale.width_factor(own)
            )
    return replace(measured, **sizes)
