"""What the labels say about the things in the photographs: how large and how thin they are, and which way is up."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import cv2
import numpy as np

from crayfish_mm.data import geometry
from crayfish_mm.data.examples import PlainImages
from crayfish_mm.data.records import Record
from crayfish_mm.detection.resize import STRIDE

LONGEST_TRAINED = 4096

_MOST_RECORDS = 200
_TOO_THIN, _WIDE_ENOUGH = 3.2, 4.5  # Mean widths, in input pixels.
_BOX_FILL = 0.55  # How much of a bare box's width its object is taken to have.
_SMALL_ON_A_TRAY, _FITS_A_CROP = 0.15, 0.7  # Shares of `img_size`.
_LEAST_PICTURES = 8  # that show a pair of classes, before its direction counts
_STEADY = 0.6  # The mean sine of the direction from one class to another.


def learnt_sizes(images: PlainImages) -> dict[str, list[float]]:
    """For each class, the 10th, 50th and 90th percentiles of its boxes' diagonals, in input pixels."""
    diagonals = defaultdict(list)
    for record, plan in zip(images.records, images.plans, strict=True):
        for each in record.instances:
            if not each.crowd:
                diagonals[str(each.label)].append(math.hypot(*np.subtract(each.box[2:], each.box[:2]) * plan.scale))
    return {name: np.percentile(values, [10, 50, 90]).round(1).tolist() for name, values in diagonals.items()}


def size_for_detail(records: Sequence[Record], img_size: int) -> int:
    """The long side that a tray's pictures need, so that their thinnest class stays visible. Otherwise `img_size`.

    Large objects must still fit in a crop of `img_size`, and no photograph is enlarged.
    """
    widths, diagonals = defaultdict(list), defaultdict(list)
    for record in _some(records):
        scale = img_size / max(record.width, record.height)
        for each in (each for each in record.instances if not each.crowd):
            length = sum(cv2.arcLength(piece[0].astype(np.float32), True) for piece in each.pieces) / 2
            widths[each.label].append(scale * geometry.area(each.pieces) / length * (1 if each.outlined else _BOX_FILL))
            diagonals[each.label].append(scale * math.dist(each.box[:2], each.box[2:]))
    if not widths:
        return img_size
    thinnest = min(float(np.median(each)) for each in widths.values())
    largest = max(float(np.percentile(each, 90)) for each in diagonals.values()) / img_size
    if thinnest >= _TOO_THIN or largest > _SMALL_ON_A_TRAY:
        return img_size
    original = float(np.median([max(record.width, record.height) for record in records]))
    size = min(img_size * min(_WIDE_ENOUGH / thinnest, _FITS_A_CROP / largest), original, LONGEST_TRAINED)
    return max(round(size / STRIDE) * STRIDE, img_size)


def has_upright(records: Sequence[Record]) -> bool:
    """Whether most classes lie steadily above or below some other class, as a car's windows do above its wheels."""
    sines = defaultdict(list)
    for record in _some(records):
        middles = defaultdict(list)
        for each in record.instances:
            if not each.crowd:
                middles[str(each.label)].append(complex(*np.add(each.box[:2], each.box[2:]) / 2))
        for first, second in combinations(sorted(middles), 2):
            between = np.mean(middles[first]) - np.mean(middles[second])
            sines[first, second].append(np.sin(np.angle(between)))
    means = {pair: abs(np.mean(values)) for pair, values in sines.items() if len(values) >= _LEAST_PICTURES}
    steady = {name for pair, mean in means.items() if mean > _STEADY for name in pair}
    return len(steady) > len({name for pair in means for name in pair}) / 2


def _some(records: Sequence[Record]) -> Sequence[Record]:
    return records[:: len(records) // _MOST_RECORDS + 1]
