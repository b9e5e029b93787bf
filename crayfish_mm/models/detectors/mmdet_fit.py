"""Whether the heads of an MMDetection detector fit the maps that they are given.

Their configs state channels and strides by hand. With the wrong strides they train without any error, on anchors and
regions that lie in the wrong place.
"""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.detection.resize import STRIDE


def check_heads_fit(heads: Any, maps: Sequence[Tensor], input_width: int, source: str) -> None:
    """`heads` is MMDetection's detector. `source` names the parts that made `maps`."""
    channels = [each.shape[1] for each in maps]
    strides = [2 ** round(math.log2(input_width / each.shape[3])) for each in maps]
    dense = getattr(heads, "rpn_head", None) or getattr(heads, "bbox_head", None)
    pooling = getattr(getattr(heads, "roi_head", None), "bbox_roi_extractor", None)

    def refuse(part: object, reason: str) -> CrayfishError:
        return CrayfishError(f"{type(part).__name__} does not fit {source}: {reason}")

    width = getattr(dense, "in_channels", getattr(heads, "embed_dims", None))
    if isinstance(width, int) and width not in (channels[0], channels[-1]):
        raise refuse(dense, f"it is set up for maps of {width} channels, but they have {channels}")
    for part, expected in (
        (dense, [each[0] for each in getattr(getattr(dense, "prior_generator", None), "strides", ())]),
        (pooling, list(getattr(pooling, "featmap_strides", ()))),
    ):
        # The coarsest maps of a small image have too few cells to show their strides.
        wrong = any(a != b and min(a, b) <= STRIDE for a, b in zip(expected, strides, strict=False))
        if wrong or len(expected) > len(strides):
            raise refuse(
                part,
                f"it is set up for maps of strides {expected}, but they have {strides}. Change its strides, or choose "
                "the backbone's maps with model.neck_strides",
            )
