"""Between our crops of masks and MMDetection's stacks of them, which are as large as the input."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmdet.structures.mask import BitmapMasks
from mmengine.structures import InstanceData
from numpy.typing import NDArray
from torch import Tensor


def pasted(instances: InstanceData, shape: Sequence[int]) -> BitmapMasks:
    """The crops must have a cell per pixel. An object without an outline fills its box, as it does when scored."""
    masks = np.zeros((len(instances), *shape), np.uint8)
    boxes = instances.bboxes.round().int().tolist()
    for mask, (left, top, width, height), crop, (x1, y1, x2, y2) in zip(
        masks, instances.mask_windows, instances.mask_crops, boxes, strict=True
    ):
        if crop.size:
            mask[top : top + height, left : left + width] = crop > 127
        else:
            mask[y1:y2, x1:x2] = 1
    return BitmapMasks(masks, *shape)


def cropped(masks: Tensor, threshold: float) -> dict[str, NDArray[Any]]:
    """The `crops`, `corners` and `level` of `Outputs`. `masks` are booleans, or probabilities from 0 to 255."""
    level = 0.5 if masks.dtype == torch.bool else 255 * threshold - 0.5  # The probabilities were rounded down.
    masks = masks.view(torch.uint8)
    columns, rows = ((masks.amax(axis) > level).cpu().numpy() for axis in (1, 2))
    crops, corners = np.empty(len(masks), object), np.zeros((len(masks), 2), np.int64)
    for index, mask in enumerate(masks):
        x, y = _span(columns[index]), _span(rows[index])
        crops[index], corners[index] = mask[y, x].to("cpu", copy=True).numpy(), (x.start, y.start)
    return {"crops": crops, "corners": corners, "level": np.array(level)}


def _span(occupied: NDArray[np.bool_]) -> slice:
    """From a pixel before the first to a pixel after the last, between which the edge is interpolated."""
    found = np.flatnonzero(occupied).tolist()
    return slice(max(found[0] - 1, 0), found[-1] + 2) if found else slice(0, 1)
