"""A scene's labels on its canvas: boxes taken from the moved outlines, and a small crop of each mask."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from crayfish_mm.data.records import Instance
from crayfish_mm.data.transforms.scene import Scene
from crayfish_mm.detection.masks import MASK_STRIDE
from crayfish_mm.detection.shapes import pieces_to_rle

# What must remain of an object that the canvas cuts: pixels along each side, and a share of its box's area. More must
# remain of a bare box, since the corner that is left may hold none of its object.
_MIN_SIDE, _MIN_OUTLINED_SHARE, _MIN_BOX_SHARE = 2, 0.01, 0.1


@dataclass(frozen=True)
class TrainingTargets:
    """What a detector learns from one augmented image, with a row for each object.

    Attributes:
        boxes: x1, y1, x2, y2 in input pixels.
        mask_windows: Left, top, width and height in the model's mask cells: the box, and a cell around it. Without
            area where there is no mask to learn.
        mask_crops: For each window, how much of each cell the object covers, from 0 to 255.
        frame: The picture's width and height, where these differ from image to image.
    """

    boxes: NDArray[np.float32]
    class_ids: NDArray[np.int64]
    mask_windows: NDArray[np.int64]
    mask_crops: list[NDArray[np.uint8]]
    frame: tuple[int, int] | None = None


_Size = tuple[int, int]
_Placed = tuple[Sequence[float], Sequence[int], NDArray[np.uint8]]
_NO_MASK: tuple[Sequence[int], NDArray[np.uint8]] = (0, 0, 0, 0), np.zeros((0, 0), np.uint8)


def scene_labels(
    scene: Scene,
    class_ids: Mapping[str | None, int],
    masks: bool,
    stride: int = MASK_STRIDE,
    filled: Container[str] = (),
    mirrored_ids: Mapping[str | None, int] | None = None,
) -> TrainingTargets:
    """`stride` is the input pixels per mask cell. In the classes that are `filled`, a bare box is its own mask.

    In a mirrored layer, `mirrored_ids` take the place of `class_ids`.
    """
    ids, placed, size = [], [], scene.frame or (scene.size, scene.size)
    for layer in scene.layers:
        linear, offset = layer.label_map(layer.matrix)
        layer_ids = mirrored_ids if mirrored_ids and layer.mirrored else class_ids
        for instance in layer.instances:
            taught = masks and (instance.outlined or instance.label in filled)
            if not instance.crowd and (visible := _place(instance, linear, offset, size, taught, stride)):
                ids.append(layer_ids[instance.label])
                placed.append(visible)
    return TrainingTargets(
        np.array([box for box, _, _ in placed], np.float32).reshape(-1, 4),
        np.array(ids, np.int64),
        np.array([window for _, window, _ in placed], np.int64).reshape(-1, 4),
        [crop for _, _, crop in placed],
        scene.frame,
    )


def _place(
    instance: Instance, linear: NDArray[np.float64], offset: NDArray[np.float64], size: _Size, masks: bool, stride: int
) -> _Placed | None:
    points = np.concatenate([piece[0] for piece in instance.pieces]) @ linear + offset
    whole = [*points.min(0).tolist(), *points.max(0).tolist()]
    box = [min(max(edge, 0.0), side) for edge, side in zip(whole, size * 2, strict=True)]
    if box[2] <= box[0] or box[3] <= box[1]:
        return None
    cut = box != whole
    window, crop = _NO_MASK
    if masks or (instance.outlined and cut):
        left, top, width, height = outer = _window(box, size, stride)
        corner = np.array([left, top]) * stride
        pieces = [[ring @ linear + (offset - corner) for ring in piece] for piece in instance.pieces]
        pixels = coco_mask.decode(pieces_to_rle(pieces, height * stride, width * stride)).T
        if cut:
            y, x, tall, wide = cv2.boundingRect(pixels)
            box = (np.array([x, y, x + wide, y + tall]) + np.tile(corner, 2)).tolist()
        if masks:
            window = _window(box, size, stride)
            cells = cv2.resize(pixels * np.uint8(255), (height, width), interpolation=cv2.INTER_AREA).T
            crop = np.asarray(cells[window[1] - outer[1] :, window[0] - outer[0] :][: window[3], : window[2]])
            window = (window[0], window[1], crop.shape[1], crop.shape[0])
    if cut:
        sides = box[2] - box[0], box[3] - box[1]
        share = math.prod(sides) / ((whole[2] - whole[0]) * (whole[3] - whole[1]))
        if min(sides) <= _MIN_SIDE or share <= (_MIN_OUTLINED_SHARE if instance.outlined else _MIN_BOX_SHARE):
            return None
    return box, window, crop


def _window(box: Sequence[float], size: _Size, stride: int) -> tuple[int, int, int, int]:
    left, top = (max(math.floor(edge / stride) - 1, 0) for edge in box[:2])
    right, bottom = (min(math.ceil(box[2 + axis] / stride) + 1, math.ceil(size[axis] / stride)) for axis in (0, 1))
    return left, top, right - left, bottom - top
