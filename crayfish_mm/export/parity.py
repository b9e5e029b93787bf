"""Whether an export finds the same instances as its checkpoint."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import Pixels
from crayfish_mm.detection.decoders import DecoderKind
from crayfish_mm.detection.instances import Instances
from crayfish_mm.detection.postprocess import Outputs, check_finite, postprocess
from crayfish_mm.detection.resize import ResizePlan
from crayfish_mm.detection.shapes import Rle
from crayfish_mm.inference.predictor import Predictor

LIMITS = {"box_pixels": 0.5, "score": 0.005, "mask_share": 0.02}
"""The most that an edge of a box (in input pixels), a score, and a mask (as a share of the union) may differ by."""

_INSTANCES = 20
_ASPECTS = ((4, 3), (9, 16), (5, 2))
_SMALL_MASK = 200  # pixels; below this, one that rounds the other way would count for too much


def non_square(pictures: Iterable[Pixels], img_size: int) -> Iterator[Pixels]:
    """Each picture's middle, cut wide or tall in turn, and a little larger than the input so that it is resized."""
    for index, pixels in enumerate(pictures):
        aspect = np.array(_ASPECTS[index % len(_ASPECTS)])
        sides = np.array(pixels.shape[1::-1])
        width, height = np.maximum(aspect * (sides / aspect).min(), 1).astype(int)
        left, top = (sides - (width, height)) // 2
        size = (aspect * 1.3 * img_size / aspect.max()).astype(int).tolist()
        yield np.asarray(cv2.resize(pixels[top : top + height, left : left + width], size))


def check_parity(checkpoint: Predictor, export: Predictor, pictures: Sequence[Pixels]) -> dict[str, float]:
    """The largest differences, keyed as `LIMITS`, over each model's best instances. Raises if any is over its limit."""
    worst: np.ndarray = np.zeros(len(LIMITS))
    card = checkpoint.card
    for pixels in pictures:
        plan = checkpoint.plan(pixels.shape[1], pixels.shape[0])
        padded = plan.pad(plan.resize(pixels))
        both = [checkpoint.network(padded)]
        try:
            both.append(export.network(padded))
        except Exception as error:  # ONNX Runtime's exceptions share no other base.
            raise CrayfishError(
                f"the export cannot run an input of {padded.shape[1]}x{padded.shape[0]}, so nothing was written; "
                f"a layer may choose its path by the input's size. The runtime says: {str(error).strip()[-200:]}"
            ) from error
        check_finite(both[0])
        if not all(np.isfinite(array).all() for array in both[1].values()):
            raise CrayfishError(
                "the export gives NaN or infinity where the checkpoint does not, so nothing was written"
            )
        for ours, theirs in (both, both[::-1]):
            # Without masks, since a mask may replace the network's box with its own.
            found = postprocess(ours, plan, card.classes, 0, _INSTANCES, card.nms_iou, "boxes")
            for index in range(len(found)):
                worst = np.maximum(worst, _differences(found, index, ours, theirs, plan, card.decoder))
    differences = dict(zip(LIMITS, worst.tolist(), strict=True))
    if any(differences[name] > limit for name, limit in LIMITS.items()):
        raise CrayfishError(f"the export disagrees with the checkpoint, so nothing was written: {words(differences)}")
    return differences


def words(differences: Mapping[str, float]) -> str:
    return "boxes differ by up to {box_pixels:.2g} px, scores by {score:.2g}, masks by {mask_share:.1%}".format_map(
        differences
    )


def _differences(
    found: Instances, index: int, own: Outputs, other: Outputs, plan: ResizePlan, decoder: DecoderKind
) -> tuple[float, float, float]:
    """Between one instance and the nearest that `other` can give. Which of two near ties survives NMS is no fault."""

    def nearest(outputs: Outputs) -> tuple[float, float, list[Rle | None]]:
        boxes = np.clip(outputs["boxes"], 0, (plan.resized_width, plan.resized_height) * 2)
        shifts = np.abs(boxes - found.boxes[index] * np.tile(plan.scale, 2)).max(1)
        changes = np.abs(outputs["scores"][:, found.class_ids[index]] - found.scores[index])
        point = np.argmin(shifts / LIMITS["box_pixels"] + changes / LIMITS["score"])
        alone = {name: array if name == "prototypes" else array[[point]] for name, array in outputs.items()}
        return shifts[point], changes[point], postprocess(alone, plan, found.classes, 0, 1, None, decoder).rles

    shift, change, masks = nearest(other)
    if decoder == "boxes":
        return shift, change, 0.0
    both = [mask for mask in (*nearest(own)[2], *masks) if mask]
    return shift, change, _unshared(*both) if len(both) == 2 else 1.0


def _unshared(*masks: Rle) -> float:
    union, common = (int(coco_mask.area(coco_mask.merge(list(masks), intersect))) for intersect in (False, True))
    return (union - common) / max(union, _SMALL_MASK)
