"""Whether two aligned grey thumbnails show the same thing in every place."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

type Grey = NDArray[np.uint8]
type Floats = NDArray[np.floating]

_LEAST_OVERLAP = 0.25
_MOST_ZOOM = 2.5
_BLUR = 1.2
_PATCH = (13, 13)
_MARGIN = np.ones((11, 11), np.uint8)
_BURNT_OUT = 248
_WORST_PATCH = 0.7
_ABOVE_NOISE = 8
_FAINTEST = 1.0


class Picture(NamedTuple):
    """A thumbnail, with 0/1 masks of what is labelled in it and of its `content_of`."""

    grey: Grey
    labelled: Grey
    content: Grey


def agree(first: Picture, second: Picture, move: Floats, near_labels: bool) -> bool:
    """Whether two pictures show the same scene once they are aligned.

    `move` (2, 3) carries `second` onto `first`. With `near_labels`, only instances and their surroundings count.
    """
    return _difference(first, second, move, near_labels) < _WORST_PATCH


def _overlap(first: Picture, second: Picture, move: Floats, zoom: float, near_labels: bool) -> Grey | None:
    """Where to compare, or None if that is too little of the pictures or is only their background."""
    size = first.grey.shape[::-1]
    content, labelled = (
        np.asarray(cv2.warpAffine(mask, move, size, flags=cv2.INTER_NEAREST), dtype=np.uint8)
        for mask in (second.content, second.labelled)
    )
    shared = content & first.content
    count = np.count_nonzero
    if count(shared) < _LEAST_OVERLAP * max(count(first.content), count(second.content) * zoom**2):
        return None
    labelled |= first.labelled
    if count(shared & labelled) < _LEAST_OVERLAP / 2 * max(count(first.labelled), count(second.labelled) * zoom**2):
        return None
    if near_labels:
        shared[cv2.dilate(labelled, _MARGIN, iterations=2) == 0] = 0
    return shared if count(shared) >= 2 * np.prod(_PATCH) else None


def _difference(first: Picture, second: Picture, move: Floats, near_labels: bool) -> float:
    """The detail, in the worst patch, that one picture has and the other does not explain.

    Each patch has a gain of its own, so light and colour do not matter. An animal that only one shows gives 1 or more.
    """
    zoom = float(np.sqrt(abs(np.linalg.det(move[:, :2]))))
    if not 1 / _MOST_ZOOM < zoom < _MOST_ZOOM or (shared := _overlap(first, second, move, zoom, near_labels)) is None:
        return np.inf
    size, inside = first.grey.shape[::-1], shared > 0
    # Where a brightened copy has burnt out, the other's brightest places are flattened to match.
    tones: list[NDArray[Any]] = [first.grey[inside], cv2.warpAffine(second.grey, move, size)[inside]]
    unburnt = min(float(np.mean(each < _BURNT_OUT)) for each in tones)
    ceilings = [_quantile(each, unburnt) if unburnt < 1 else 255 for each in tones]
    blur = _BLUR * max(zoom, 1)
    a = _detail(first.grey, ceilings[0], blur) * shared
    b = cv2.warpAffine(_detail(second.grey, ceilings[1], blur / zoom), move, size) * shared
    aa, bb, ab = (np.asarray(cv2.blur(product, _PATCH))[inside] for product in (a * a, b * b, a * b))
    unexplained = np.maximum(1 - np.maximum(ab, 0) ** 2 / np.maximum(aa * bb, 1e-9), 0)
    return max(_worst(np.maximum(energy, 0), unexplained) for energy in (aa, bb))


def _worst(energy: Floats, unexplained: Floats) -> float:
    """The larger of two measures: against the picture's strong detail, and against its noise.

    The second counts only patches that have next to nothing in common. It finds a pale animal beside a stark ruler.
    """
    strong = _quantile(energy, 0.97)
    if strong < 0.05:
        return np.inf
    left = energy * unexplained
    noise = max(_ABOVE_NOISE**2 * _quantile(left, 0.5), _FAINTEST**2)
    return float(np.sqrt(max(left.max() / strong, left[unexplained > 0.85].max(initial=0) / noise)))


def _quantile(values: NDArray[Any], share: float) -> float:
    """A quick, approximate quantile.

    From a sample and without interpolation: `np.quantile` would be a quarter of a comparison's time.
    """
    sample = values[::7]
    rank = int(share * (len(sample) - 1))
    return float(np.partition(sample, rank)[rank])


def _detail(grey: Grey, ceiling: float, blur: float) -> Floats:
    """The picture without its noise, which is finer than detail, and without its shading, which is coarser."""
    smooth = cv2.GaussianBlur(np.minimum(grey, ceiling, dtype=np.float32), (0, 0), blur)
    return np.asarray(smooth - cv2.GaussianBlur(smooth, (0, 0), 1.5 * blur), dtype=np.float32)


def content_of(grey: Grey) -> Grey:
    """1 except near the border and the flat corners that rotation leaves.

    Such a corner is cut off by straight lines. A plain background is not, as it flows round what lies on it.
    """
    height, width = grey.shape
    smooth = cv2.medianBlur(grey, 3)
    content = np.ones_like(grey)
    flags = 4 | cv2.FLOODFILL_FIXED_RANGE | cv2.FLOODFILL_MASK_ONLY | 1 << 8
    for corner in ((0, 0), (width - 1, 0), (0, height - 1), (width - 1, height - 1)):
        flat = np.zeros((height + 2, width + 2), np.uint8)
        filled = cv2.floodFill(smooth, flat, corner, [0], [6], [6], flags)[0]
        outlines, _ = cv2.findContours(1 - flat[1:-1, 1:-1], cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        if outlines:
            hull = np.zeros_like(grey)
            cv2.fillConvexPoly(hull, cv2.convexHull(np.concatenate(outlines)), [1])
            if np.count_nonzero(hull) > 0.25 * hull.size and np.count_nonzero(hull & flat[1:-1, 1:-1]) < 0.15 * filled:
                content &= hull
    return np.asarray(cv2.erode(content, _MARGIN, borderValue=[0]), dtype=np.uint8)
