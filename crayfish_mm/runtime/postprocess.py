"""From a network's outputs to instances: the same for evaluation and prediction."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from crayfish_mm.runtime.masks import BoxMask, CellMask, CropMask, FilterMask
from crayfish_mm.runtime.preprocess import Frame
from crayfish_mm.runtime.results import Result

Outputs = Mapping[str, NDArray[Any]]
"""A network's answer for one image.

`boxes` (n, 4) are x1, y1, x2, y2 in input pixels and `scores` (n, classes) are probabilities. A model with masks adds
`coefficients` (n, k) and `prototypes` (height / 4, width / 4, k); or `filters` (n, m), as `FilterMask` reads them,
and `prototypes` (height / 2, width / 2, k).

A model that has already chosen its instances scores each one -1 for the other classes. Its masks are `crops` (n,), each
an array of input pixels that exceed `level` on the object, and their left and top `corners` (n, 2).
"""

_MAX_CANDIDATES = 30_000
_SAME_EXTENT = 0.8  # IoU. Lower, it would also drop legs that lie side by side.


def postprocess(
    outputs: Outputs, frame: Frame, classes: Sequence[str], conf: float, max_det: int, nms_iou: float | None
) -> Result:
    """Keep the best `max_det` (point, class) pairs that score `conf` or more. `nms_iou` is None for a DETR.

    Masks from `filters` then give their instances new boxes and lower scores, which pass `conf` and NMS again.
    """
    points, class_ids = np.nonzero(outputs["scores"] >= conf)
    scores = outputs["scores"][points, class_ids]
    order = np.argsort(-scores, kind="stable")[:_MAX_CANDIDATES]
    scaled = outputs["boxes"][points[order]] / np.tile(frame.scale, 2)
    boxes = np.clip(scaled, 0, (frame.width, frame.height) * 2).astype(np.float32)
    in_picture = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    order, boxes = order[in_picture], boxes[in_picture]

    kept = slice(max_det) if nms_iou is None else _suppress(boxes, class_ids[order], nms_iou, max_det)
    order, boxes = order[kept], boxes[kept]
    points, scores, class_ids = points[order], scores[order], class_ids[order]
    masks = _masks(outputs, points, boxes, frame)
    if masks and "filters" in outputs:
        scores = scores * np.array([mask.certainty for mask in masks], np.float32)
        boxes = np.array([mask.box for mask in masks], np.float32)
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= conf)]
        if nms_iou is not None:  # Unlike boxes may have found one mask.
            order = order[_suppress(boxes[order], class_ids[order], _SAME_EXTENT, max_det)]
        masks, boxes, scores, class_ids = (
            [masks[index] for index in order],
            boxes[order],
            scores[order],
            class_ids[order],
        )
    return Result(frame.width, frame.height, classes, boxes, scores, class_ids, masks)


def _masks(
    outputs: Outputs, points: NDArray[np.intp], boxes: NDArray[np.float32], frame: Frame
) -> list[CellMask] | None:
    if "prototypes" in outputs:
        kind, name = (FilterMask, "filters") if "filters" in outputs else (BoxMask, "coefficients")
        pairs = zip(outputs[name][points], boxes.tolist(), strict=True)
        return [kind(outputs["prototypes"], weights, box, frame) for weights, box in pairs]
    if "crops" in outputs:
        crops, corners, level = outputs["crops"], outputs["corners"].tolist(), float(outputs["level"])
        return [CropMask(crops[point], corners[point], level, frame) for point in points]
    return None


def _suppress(boxes: NDArray[np.float32], class_ids: NDArray[np.int64], iou: float, limit: int) -> NDArray[np.intp]:
    """The first `limit` survivors of per-class NMS over boxes sorted by falling score.

    Whether a box survives depends only on those before it, so the search widens only until it has enough.
    """
    xywh = np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], axis=1).astype(np.float64)
    count = 4 * limit
    while True:
        rank = np.arange(len(xywh[:count]), 0, -1, dtype=np.float32)
        kept = cv2.dnn.NMSBoxesBatched(xywh[:count], rank, class_ids[:count].astype(np.int32), 0, iou)  # type: ignore[arg-type]
        if len(kept) >= limit or count >= len(boxes):
            return np.asarray(kept, np.intp)[:limit]
        count *= 3
