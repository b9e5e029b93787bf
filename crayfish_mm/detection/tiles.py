"""Running a network on an input of any size, in overlapping tiles whose outputs are joined into one answer.

The outputs are joined before any instance is made of them. So a part that lies across a seam is never in two pieces,
and all that follows is the same as for a small picture.
"""

import math
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from crayfish_mm.common.images import Pixels
from crayfish_mm.detection.boxes import box_iou
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.detection.decoders import MASK_STRIDES
from crayfish_mm.detection.postprocess import Outputs, check_finite
from crayfish_mm.detection.resize import GREY, STRIDE

_LARGE_TILE = 1536
_LEAST_SCORE = 0.001
_SLACK = 12  # pixels. Two tiles may place an object's middle on opposite sides of their seam.
_SAME_OBJECT = 0.5  # IoU


class _Span(NamedTuple):
    """Along one axis: a tile shows `start` to `end`, and answers for the objects whose middles lie `low` to `high`."""

    start: int
    end: int
    low: int
    high: int


def tiled_outputs(network: Callable[[Pixels], Outputs], card: ModelCard, pixels: Pixels) -> Outputs:
    """The network's outputs for a padded input. If it took several tiles, `tiles` says which gave each row."""
    side = STRIDE * math.ceil(_tile_side(card) / STRIDE)
    largest = max((sizes[-1] for sizes in card.sizes.values()), default=card.img_size / 2)
    margin = STRIDE * min(math.ceil(0.45 * largest / STRIDE), side // (3 * STRIDE))
    rows, columns = (_spans(length, side, margin) for length in pixels.shape[:2])
    if len(rows) == len(columns) == 1:
        return network(_at_least(pixels, card))
    parts: list[dict[str, NDArray[Any]]] = []
    whole: dict[str, NDArray[Any]] = {}
    for number, (y, x) in enumerate(product(rows, columns)):
        check_finite(outputs := network(_at_least(pixels[y.start : y.end, x.start : x.end], card)))
        parts.append(_owned(outputs, x, y, number))
        if "level" in outputs:
            whole["level"] = outputs["level"]
        if (prototypes := outputs.get("prototypes")) is not None:
            step = MASK_STRIDES[card.decoder]
            if not whole:
                shape = (*(length // step for length in pixels.shape[:2]), prototypes.shape[2])
                whole["prototypes"] = np.empty(shape, prototypes.dtype)
            own = tuple(slice((each.low - each.start) // step, (each.high - each.start) // step) for each in (y, x))
            whole["prototypes"][y.low // step : y.high // step, x.low // step : x.high // step] = prototypes[own]
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if card.nms_iou is None or card.decoder == "crops":  # No NMS follows.
        single = _not_twice(joined, [span.low for span in columns[1:]], [span.low for span in rows[1:]])
        joined = {name: array[single] for name, array in joined.items()}
    return joined | whole


def _tile_side(card: ModelCard) -> int:
    """Convolutions take any size, and large tiles waste less on overlaps. Other models keep near their own size."""
    if card.nms_iou is None or card.decoder == "crops":  # These can give only so many instances.
        return card.crop_size
    attends = "DINOv2" in str(card.config.get("model", {}).get("backbone", {}).get("type"))
    return 2 * card.crop_size if attends else max(_LARGE_TILE, card.crop_size)


def _spans(length: int, side: int, margin: int) -> list[_Span]:
    """The fewest tiles of one length, at most `side`, that overlap by twice `margin`. All lie on the stride's grid."""
    if length <= side:
        return [_Span(0, length, 0, length)]
    count = math.ceil((length - 2 * margin) / (side - 2 * margin))
    step = STRIDE * math.ceil((length - 2 * margin) / count / STRIDE)
    size = step + 2 * margin
    seams = [0, *(number * step + margin for number in range(1, count)), length]
    starts = [min(number * step, length - size) for number in range(count)]
    return [_Span(start, start + size, *seams[number : number + 2]) for number, start in enumerate(starts)]


def _at_least(pixels: Pixels, card: ModelCard) -> Pixels:
    """A much shrunken picture is padded, since a DETR needs a point for each of its queries."""
    if max(pixels.shape[:2]) >= card.crop_size or card.nms_iou is not None:
        return pixels
    below, right = (card.crop_size - length for length in pixels.shape[:2])
    return np.asarray(cv2.copyMakeBorder(pixels, 0, below, 0, right, cv2.BORDER_CONSTANT, value=GREY))


def _owned(outputs: Outputs, x: _Span, y: _Span, number: int) -> dict[str, NDArray[Any]]:
    """The rows of a tile's outputs that it answers for, in the coordinates of the whole input."""
    rows = np.unique(np.nonzero(outputs["scores"] >= _LEAST_SCORE)[0])
    corner = np.array([x.start, y.start])
    boxes = outputs["boxes"][rows] + np.tile(corner, 2).astype(np.float32)
    middles = (boxes[:, :2] + boxes[:, 2:]) / 2
    inside = ((middles >= (x.low - _SLACK, y.low - _SLACK)) & (middles < (x.high + _SLACK, y.high + _SLACK))).all(1)
    owned = {name: array[rows[inside]] for name, array in outputs.items() if name not in ("prototypes", "level")}
    moved = {"corners": owned["corners"] + corner} if "corners" in owned else {}
    return owned | moved | {"boxes": boxes[inside], "tiles": np.full(inside.sum(), number)}


def _not_twice(joined: Outputs, x_seams: list[int], y_seams: list[int]) -> NDArray[np.bool_]:
    """False for a row near a seam if another tile has given the same object a higher score."""
    boxes, tiles, scores = joined["boxes"].astype(float), joined["tiles"], joined["scores"]
    best, classes, single = scores.max(1), scores.argmax(1), np.ones(len(boxes), bool)
    for axis, seams in enumerate((x_seams, y_seams)):
        middles = boxes[:, axis::2].mean(1)
        for seam in seams:
            near = np.flatnonzero((np.abs(middles - seam) <= 2 * _SLACK) & (boxes[:, 2:] > boxes[:, :2]).all(1))
            same = (box_iou(boxes[near], boxes[near]) > _SAME_OBJECT) & (classes[near, None] == classes[near])
            for row, others in zip(near, same, strict=True):
                rivals = near[others]
                single[row] &= tiles[rivals[best[rivals].argmax()]] == tiles[row]
    return single
