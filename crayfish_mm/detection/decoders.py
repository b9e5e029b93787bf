"""The ways in which a network's outputs are turned into instances. A model's card says which is its own."""

from typing import Literal

from crayfish_mm.detection.masks import FINE_STRIDE, MASK_STRIDE

DecoderKind = Literal["boxes", "prototypes", "filters", "crops"]
"""Every network gives `boxes` (n, 4), as x1, y1, x2, y2 in input pixels, and `scores` (n, classes), as probabilities.

- "boxes": it gives nothing else.
- "prototypes": it adds `coefficients` (n, k) and `prototypes` (height / 4, width / 4, k), which `BoxMask` mixes.
- "filters": it adds `filters` (n, m) and `prototypes` (height / 2, width / 2, k), which `FilterMask` reads.
- "crops": it adds `crops` (n,), each an array of input pixels that exceed `level` on the object, and their left and top
  `corners` (n, 2). MMDetection's detectors give these.
"""

MASK_STRIDES: dict[DecoderKind, int] = {"prototypes": MASK_STRIDE, "filters": FINE_STRIDE, "crops": 1}
"""Input pixels per cell of a mask."""

POINT_OUTPUTS: dict[DecoderKind, str] = {"prototypes": "coefficients", "filters": "filters"}
"""For the decoders that read `prototypes`: the name of the output that holds each point's weights."""
