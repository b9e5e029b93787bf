"""From a network's outputs to instances: the same for evaluation and prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.detection.boxes import suppress
from crayfish_mm.detection.decoders import POINT_OUTPUTS, DecoderKind
from crayfish_mm.detection.instances import Instances
from crayfish_mm.detection.masks import BoxMask, CellMask, CropMask, FilterMask
from crayfish_mm.detection.resize import ResizePlan

Outputs = Mapping[str, NDArray[Any]]
"""A network's answer for one image. `DecoderKind` lists the arrays in it.

A model that has already chosen its instances scores each one -1 for the other classes.
"""

FAINT = 0.05
"""A score below this is mostly noise: every point of every picture has some score."""

TOO_MANY = "there are too many detections to keep, so the weakest were left out; a higher --conf gives fewer"

# These bound the time and memory of a model that answers everywhere, or of a `conf` near 0.
_MOST_FAINT = 1000
_MOST_CANDIDATES = 100_000
_MOST_INSTANCES = 10_000
_MOST_LAYERS = 100  # How many times over the boxes of the masks may cover the picture.
_SAME_EXTENT = 0.8  # IoU. Lower, it would also drop legs that lie side by side.


def check_finite(outputs: Outputs) -> None:
    """Refuse NaN and infinity, which pass no threshold and so would read as "nothing found"."""
    if broken := [name for name, array in outputs.items() if array.dtype.kind == "f" and not np.isfinite(array).all()]:
        raise CrayfishError(
            f"the model's outputs are not finite: its {' and '.join(broken)} hold NaN or infinity. Its training "
            "diverged or its file is damaged, unless 16-bit numbers overflowed, which --precision float32 would mend"
        )


def postprocess(
    outputs: Outputs,
    plan: ResizePlan,
    classes: Sequence[str],
    conf: float | Sequence[float],
    max_det: int | None,
    nms_iou: float | None,
    decoder: DecoderKind,
) -> Instances:
    """Keep the best `max_det` (point, class) pairs that score `conf` or more. `nms_iou` is None for a DETR.

    The "filters" decoder's masks then give their instances new boxes and lower scores, which pass `conf` and NMS again.
    The result is `truncated` if anything was left out for its number.

    Args:
        conf: One threshold, or one for each class.
        max_det: None keeps all, up to bounds that a picture of real objects does not reach.
    """
    lowest = np.broadcast_to(np.asarray(conf, np.float32), outputs["scores"].shape[1:])
    points, class_ids = np.nonzero(outputs["scores"] >= lowest)
    scores = outputs["scores"][points, class_ids]
    most = _MOST_CANDIDATES if max_det else min(int((scores >= FAINT).sum()) + _MOST_FAINT, _MOST_CANDIDATES)
    order = np.argsort(-scores, kind="stable")[:most]
    scaled = outputs["boxes"][points[order]] / np.tile(plan.scale, 2)
    boxes = np.clip(scaled, 0, (plan.width, plan.height) * 2).astype(np.float32)
    in_picture = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    order, boxes = order[in_picture], boxes[in_picture]

    limit = max_det or _MOST_INSTANCES
    kept = np.arange(len(order)) if nms_iou is None else suppress(boxes, class_ids[order], nms_iou, limit + 1)
    if not max_det and decoder in POINT_OUTPUTS:
        covered = (boxes[kept, 2:] - boxes[kept, :2]).prod(axis=1).cumsum()
        limit = min(limit, int(np.count_nonzero(covered <= _MOST_LAYERS * plan.width * plan.height)))
    truncation = None
    if max_det and len(kept) > max_det:
        truncation = over_max_det(max_det)
    elif len(kept) > limit or len(scores) > most:
        truncation = TOO_MANY
    order, boxes = order[kept[:limit]], boxes[kept[:limit]]
    points, scores, class_ids = points[order], scores[order], class_ids[order]
    masks = _masks(decoder, outputs, points, boxes, plan)
    result = Instances(plan.width, plan.height, classes, boxes, scores, class_ids, masks, truncation=truncation)
    if not masks or decoder != "filters":
        return result
    scores = scores * np.array([mask.certainty for mask in masks], np.float32)
    boxes = np.array([mask.box for mask in masks], np.float32)
    order = np.argsort(-scores, kind="stable")
    order = order[scores[order] >= lowest[class_ids[order]]]
    if nms_iou is not None:  # Unlike boxes may have found one mask.
        order = order[suppress(boxes[order], class_ids[order], _SAME_EXTENT, limit)]
    return replace(result, boxes=boxes, scores=scores).select(order)


def over_max_det(max_det: int) -> str:
    return f"there are more instances than --max-det {max_det}, so the weakest were left out"


def _masks(
    decoder: DecoderKind, outputs: Outputs, points: NDArray[np.intp], boxes: NDArray[np.float32], plan: ResizePlan
) -> list[CellMask] | None:
    if decoder in POINT_OUTPUTS:
        kind = FilterMask if decoder == "filters" else BoxMask
        pairs = zip(outputs[POINT_OUTPUTS[decoder]][points], boxes.tolist(), strict=True)
        return [kind(outputs["prototypes"], weights, box, plan) for weights, box in pairs]
    if decoder == "crops":
        crops, corners, level = outputs["crops"], outputs["corners"].tolist(), float(outputs["level"])
        return [CropMask(crops[point], corners[point], level, plan) for point in points]
    return None
