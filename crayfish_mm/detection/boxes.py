"""Arithmetic on boxes, which are x1, y1, x2, y2 in pixels."""

import cv2
import numpy as np
from numpy.typing import NDArray

type Box = tuple[float, float, float, float]
type Floats = NDArray[np.float64]

_EDGE = 0.006  # What comes within this share of the picture's long side of its border may go on beyond it.


def as_box(row: NDArray[np.floating]) -> Box:
    x1, y1, x2, y2 = row.tolist()
    return x1, y1, x2, y2


def at_edge(box: Box, width: int, height: int) -> bool:
    return min(box[0], box[1], width - box[2], height - box[3]) < _EDGE * max(width, height)


def box_areas(boxes: Floats) -> Floats:
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)


def box_intersections(first: Floats, second: Floats) -> Floats:
    """(n, m) areas that (n, 4) and (m, 4) boxes share."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return sides.clip(min=0).prod(axis=-1)


def box_iou(first: Floats, second: Floats) -> Floats:
    """(n, m) intersection over union of (n, 4) and (m, 4) boxes that have some area."""
    shared = box_intersections(first, second)
    return shared / (box_areas(first)[:, None] + box_areas(second) - shared)


def best_matching(fit: Floats) -> tuple[list[tuple[int, int]], float]:
    """The one-to-one (row, column) pairs with the highest total fit, and that total. A fit of 0 makes no pair."""
    from scipy.optimize import linear_sum_assignment  # Slow to import, and a segmenting model never needs it.

    rows, columns = linear_sum_assignment(fit, maximize=True)
    pairs = [(row, column) for row, column in zip(rows, columns, strict=True) if fit[row, column] > 0]
    return pairs, float(fit[rows, columns].sum())


def suppress(boxes: NDArray[np.float32], class_ids: NDArray[np.int64], iou: float, limit: int) -> NDArray[np.intp]:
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
