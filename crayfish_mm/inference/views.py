"""Test-time augmentation: looking at a picture several times, turned, mirrored and resized, and merging the answers.

A model that is far from its training data makes other mistakes in each view, while the true parts come back in all.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from crayfish_mm.animals.parts import TRUNK, part_roles
from crayfish_mm.common.images import Pixels
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.detection.masks import MASK_LEVEL, CellMask
from crayfish_mm.detection.postprocess import Outputs, check_finite, postprocess
from crayfish_mm.detection.resize import GREY, ResizePlan
from crayfish_mm.detection.shapes import Rle, pieces_to_rle
from crayfish_mm.detection.tiles import tiled_outputs

Matrix = NDArray[np.float64]

_DETAIL = 2  # The input is this many times the model's own size, so that there is something to zoom into.
# For each view: quarter turns, whether it is mirrored, and its size. The first is the plain picture.
_VIEWS = ((0, 0, 1), (1, 1, 0.75), (2, 0, 0.75), (2, 1, 1), (3, 0, 1), (3, 1, 0.75), (1, 0, 1), (0, 1, 0.75))
_FINER = 0.8  # of the input
_FAINT, _LIKELY = 0.04, 0.12
_MOST_INSTANCES = 600  # in one view of the usual size
_SAME_OBJECT = 0.4  # IoU
_MOST_ZOOM = 3.0
_USUAL_AREA, _MOST_AREA = 1.4, 4.0  # of a view, in squares of the model's own size


@dataclass(frozen=True)
class _Sighting:
    """An instance in one view. `to_input` takes the view's pixels to the input's, which `box` and `rle` are in."""

    view: int
    class_id: int
    score: float
    mask: CellMask
    to_input: Matrix
    box: NDArray[np.float64]
    rle: Rle


class SeveralViews:
    """Stands in for a network that gives masks. Its `card` says how to read the merged outputs.

    The config's `views.count` is the number of views. With `views.trunk_size`, the later ones show only the area
    where the first found anything, at the scale at which a cephalothorax or an abdomen has that size.
    """

    def __init__(self, network: Any) -> None:
        self.single = network
        self._own: ModelCard = network.card
        self._count, self._trunk_size = (self._own.config["views"].get(key) for key in ("count", "trunk_size"))
        self.device, self.description = network.device, f"{network.description}, {self._count} views"
        sizes = {name: [_DETAIL * size for size in each] for name, each in self._own.sizes.items()}
        self.card = replace(self._own, img_size=_DETAIL * self._own.img_size, sizes=sizes, decoder="crops", nms_iou=1.0)

    def batch(self, inputs: Sequence[Pixels]) -> list[Outputs]:
        return [self(pixels) for pixels in inputs]

    def __call__(self, pixels: Pixels) -> Outputs:
        window, scale, later = _without_padding(pixels), 1 / _DETAIL, self._count - 1
        found = list(self._look(pixels, window, scale, 0))
        if self._trunk_size and not self._trunks(found):  # The animals may be too small for the first view.
            finer = list(self._look(pixels, window, _FINER, 0))
            found, scale = (finer, _FINER) if self._trunks(finer) else (found, scale)
        first_counts = True
        if self._trunk_size and found:
            window, closer, later = self._close_up(found, window, later)
            first_counts, scale = closer < 1.5 * scale, closer
        found = found if first_counts else []
        for view in range(1, later + 1):
            found += self._look(pixels, window, scale, view)
        return _merged(found, later + first_counts, pixels.shape[:2], self.card)

    def _trunks(self, found: Sequence[_Sighting]) -> list[_Sighting]:
        roles = part_roles(self._own.classes)
        halves = [roles.get(name) in TRUNK for name in self._own.classes]
        return [each for each in found if halves[each.class_id] and each.score > _LIKELY]

    def _close_up(self, found: Sequence[_Sighting], whole: NDArray[np.int_], count: int) -> tuple[NDArray, float, int]:
        """The window and the scale for the later views, and how many of `count` there is time for."""
        trunks = self._trunks(found) or found
        best = max(each.score for each in trunks)
        size = np.median([np.hypot(*(each.box[2:] - each.box[:2])) for each in trunks if each.score > best / 2])
        boxes = np.array([each.box for each in found])
        low, high = np.maximum(boxes[:, :2].min(0) - size, 0), np.minimum(boxes[:, 2:].max(0) + size, whole[2:])
        squares = np.prod(high - low) / self._own.img_size**2
        wanted = np.clip(self._trunk_size / size, 0.8 / _DETAIL, _MOST_ZOOM / _DETAIL)
        # Half the wanted scale is worth large views, but the rest of it is not.
        scale = min(wanted, max(np.sqrt(_USUAL_AREA / squares), min(wanted / 2, np.sqrt(_MOST_AREA / squares))))
        scale = max(scale, min(wanted, 0.8 / _DETAIL))  # A tray's input is large because its animals need that.
        affordable = round(count * _USUAL_AREA / (squares * scale**2))
        return np.r_[np.floor(low), np.ceil(high)].astype(int), float(scale), min(count, max(affordable, 2))

    def _look(self, pixels: Pixels, window: NDArray[np.int_], scale: float, view: int) -> Iterator[_Sighting]:
        turns, mirrored, size = _VIEWS[view]
        left, top, right, bottom = window.tolist()
        sides = np.array([right - left, bottom - top])
        resized = np.maximum((sides * scale * size).round(), 1).astype(int)
        crop = cv2.resize(pixels[top:bottom, left:right], resized.tolist(), interpolation=cv2.INTER_AREA)
        shown = np.ascontiguousarray(np.rot90(crop[:, ::-1] if mirrored else crop, turns), np.uint8)
        plan = ResizePlan(*shown.shape[1::-1], *shown.shape[1::-1])
        card = self._own
        check_finite(outputs := tiled_outputs(self.single, card, plan.pad(shown)))
        most = _MOST_INSTANCES * max(shown[..., 0].size // (2 * card.img_size**2), 1)
        found = postprocess(outputs, plan, card.classes, _FAINT, most, card.nms_iou, card.decoder)

        # Back about the middles: undo the turns, then the mirror, then the resizing.
        linear = np.linalg.matrix_power([[0, -1], [1, 0]], turns) * (sides / resized * (1 - 2 * mirrored, 1))[:, None]
        to_input = np.c_[linear, (left, top) + sides / 2 - linear @ shown.shape[1::-1] / 2]
        for class_id, score, mask in zip(found.class_ids, found.scores.tolist(), found.masks or (), strict=True):
            if pieces := [[ring @ linear.T + to_input[:, 2] for ring in piece] for piece in mask.pieces()]:
                points = np.concatenate([piece[0] for piece in pieces])
                box, rle = np.r_[points.min(0), points.max(0)], pieces_to_rle(pieces, *pixels.shape[:2])
                yield _Sighting(view, int(class_id), score, mask, to_input, box, rle)


def _without_padding(pixels: Pixels) -> NDArray[np.int_]:
    """The box of the picture in the input. Padding would lie on other sides in a turned view than the model knows."""
    x, y, width, height = cv2.boundingRect(cv2.bitwise_not(cv2.inRange(pixels, np.array(GREY), np.array(GREY))))
    return np.array([0, 0, x + width, y + height] if width else [0, 0, *pixels.shape[1::-1]])


def _merged(found: Sequence[_Sighting], views: int, shape: tuple[int, ...], card: ModelCard) -> Outputs:
    """Outputs for the "crops" decoder: one instance for each group of sightings.

    Its score is the geometric mean of its mean score and of the share of views that saw it, less the share of it that
    better instances cover: a pixel shows only one thing.
    """
    groups = sorted(_grouped(found), key=_vote, reverse=True)
    scores, boxes = np.full((len(groups), len(card.classes)), -1, np.float32), np.zeros((len(groups), 4), np.float32)
    corners, crops, taken = np.zeros((len(groups), 2), int), [], np.zeros(shape, bool)
    for row, group in enumerate(groups):
        corners[row], crop = _mean_mask(group, shape)
        crops.append(crop)
        if (inside := crop > 255 * MASK_LEVEL).any():
            under = _under(taken, corners[row], crop)
            scores[row, group[0].class_id] = _vote(group) / views * (1 - under[inside].mean())
            under |= inside
    _close_seams([(corners[row], crops[row]) for row in np.flatnonzero(scores.max(axis=1) >= card.threshold)], shape)
    for row, crop in enumerate(crops):
        x, y, width, height = cv2.boundingRect((crop > 255 * MASK_LEVEL).view(np.uint8))
        boxes[row] = np.tile(corners[row], 2) + np.array([x, y, x + width, y + height])
    listed = np.fromiter(crops, object, len(crops))
    return {"boxes": boxes, "scores": scores, "crops": listed, "corners": corners, "level": np.array(255 * MASK_LEVEL)}


def _vote(group: Sequence[_Sighting]) -> float:
    return float(np.sqrt(sum(each.score for each in group) * len(group)))


def _under(picture: NDArray[Any], corner: NDArray[np.int_], crop: NDArray[np.uint8]) -> NDArray[Any]:
    return picture[corner[1] : corner[1] + crop.shape[0], corner[0] : corner[0] + crop.shape[1]]


def _close_seams(masks: Sequence[tuple[NDArray[np.int_], NDArray[np.uint8]]], shape: tuple[int, ...]) -> None:
    """Give each pixel's likeliest instance the probability of all together, in place.

    Where the views disagree about which part a pixel shows, no one part may reach the level, although all saw animal.
    """
    total, best = np.zeros(shape, np.int32), np.zeros(shape, np.uint8)
    for corner, crop in masks:
        _under(total, corner, crop)[:] += crop
        np.maximum(_under(best, corner, crop), crop, out=_under(best, corner, crop))
    for corner, crop in masks:
        wins = crop == _under(best, corner, crop)
        crop[wins] = _under(total, corner, crop)[wins].clip(max=255)


def _grouped(found: Sequence[_Sighting]) -> Iterator[list[_Sighting]]:
    """Each best sighting gathers those of its class that overlap it, of which each view's best counts."""
    for class_id in {each.class_id for each in found}:
        alike = sorted((each for each in found if each.class_id == class_id), key=lambda each: -each.score)
        rles = [each.rle for each in alike]
        same, free = coco_mask.iou(rles, rles, [0] * len(rles)) > _SAME_OBJECT, np.ones(len(alike), bool)
        for first in range(len(alike)):
            if free[first] and len(members := np.flatnonzero(same[first] & free)):
                free[members] = False
                yield list({alike[index].view: alike[index] for index in members[::-1]}.values())


def _mean_mask(group: Sequence[_Sighting], shape: tuple[int, ...]) -> tuple[NDArray[np.int_], NDArray[np.uint8]]:
    """The left and top of a window of the input, and there the group's probabilities weighted by score, up to 255."""
    boxes = np.array([each.box for each in group])
    low = np.clip(boxes[:, :2].min(0) - 2, 0, np.subtract(shape[::-1], 1)).astype(int)
    size = np.maximum(np.minimum(boxes[:, 2:].max(0) + 3, shape[::-1]).astype(int) - low, 1)
    total = np.zeros(size[::-1], np.float32)
    for each in group:
        mask, linear = each.mask, each.to_input[:, :2] * each.mask.cell
        # OpenCV's whole coordinates are the centres of cells and of pixels.
        offset = linear @ (mask.left + 0.5, mask.top + 0.5) + each.to_input[:, 2] - low - 0.5
        total += each.score * cv2.warpAffine(mask.excess + np.float32(MASK_LEVEL), np.c_[linear, offset], size.tolist())
    return low, np.asarray(cv2.convertScaleAbs(total, alpha=255 / sum(each.score for each in group)), np.uint8)
