"""Whether the heads of an MMDetection detector fit the maps that they are given.

Their configs state channels and strides by hand. With the wrong strides they train without any error, on anchors and
regions that lie in the wrong place.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.detection.resize import STRIDE
from crayfish_mm.models.trial import blaming

_TRIAL_SIDES = (128, 640)  # The second is for necks that shrink their maps many times, such as SSD's.


def check_fit(detector: Any) -> None:
    """Run the backbone and neck of an `MMDetector` on a blank image, and compare their maps with its heads."""
    for side in _TRIAL_SIDES:
        try:
            backbone_maps = detector.backbone(torch.zeros(1, 3, side, side))
        except Exception:  # Some backbones take only certain sizes, and so cannot be tried.
            return
        try:
            with blaming(detector.misfit("neck", "backbone")):
                maps = detector.neck(backbone_maps)
            break
        except CrayfishError:
            if side == _TRIAL_SIDES[-1]:
                if torch.cuda.is_available():  # Some of mmcv's compiled operators run on a GPU only.
                    return
                raise
    names = (detector.part_names[role] for role in ("backbone", "neck"))
    _check_heads(detector.heads, maps, side, " with ".join(name for name in names if name != "None"))


def _check_heads(heads: Any, maps: Sequence[Tensor], input_width: int, source: str) -> None:
    """`heads` is MMDetection's detector. `source` names the parts that made `maps`."""
    channels = [each.shape[1] for each in maps]
    strides = [2 ** round(math.log2(input_width / each.shape[3])) for each in maps]
    dense = getattr(heads, "rpn_head", None) or getattr(heads, "bbox_head", None)
    pooling = getattr(getattr(heads, "roi_head", None), "bbox_roi_extractor", None)

    def refuse(part: object, reason: str) -> CrayfishError:
        return CrayfishError(f"{type(part).__name__} does not fit {source}: {reason}")

    width = getattr(dense, "in_channels", getattr(heads, "embed_dims", None))
    read = channels if hasattr(dense, "in_channels") else channels[-1:]  # A plain DETR reads only the last map.
    if isinstance(width, int) and set(read) != {width}:
        raise refuse(dense, f"it is set up for maps of {width} channels, but they have {channels}")
    for part, expected in (
        (dense, [each[0] for each in getattr(getattr(dense, "prior_generator", None), "strides", ())]),
        (pooling, list(getattr(pooling, "featmap_strides", ()))),
    ):
        # The coarsest maps of a small image have too few cells to show their strides, and YOLACT's are not whole.
        pairs = zip(expected, strides, strict=False)
        wrong = any(abs(math.log2(a / b)) > 0.5 and min(a, b) <= STRIDE for a, b in pairs)
        if wrong or len(expected) > len(strides):
            raise refuse(
                part,
                f"it is set up for maps of strides {expected}, but they have {strides}. Change its strides, or choose "
                "the backbone's maps with model.neck_strides",
            )
