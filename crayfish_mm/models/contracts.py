"""What each part of a detector takes and gives.

A part need not inherit from anything here. It only needs the attributes and methods that its protocol lists, and the
detector checks for them when it builds the part. `models/trial.py` then checks the shapes that the part declares.

A map is a tensor (batch, channels, rows, columns), and its stride is the number of input pixels along one cell's side.
"""

import inspect
from collections.abc import Sequence
from typing import Protocol

from mmdet.structures import DetDataSample
from torch import Tensor, nn

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.detection.decoders import DecoderKind
from crayfish_mm.models.sets import DenoisedSets, Sets, SetTargets
from crayfish_mm.models.targets import Assignment, Targets


class PairingError(CrayfishError):
    """A part's constructor raises this when it cannot work with another part. The detector adds both parts' names.

    Args:
        role: The other part's key in the config, such as "backbone", "neck" or "box_head".
        reason: A clause such as "it needs a map of stride 8".
    """

    def __init__(self, role: str, reason: str) -> None:
        super().__init__(role, reason)
        self.role, self.reason = role, reason

    def __str__(self) -> str:
        return self.reason


class Backbone(Protocol):
    """Turns normalised images into maps, fine to coarse. `out_channels` and `strides` have an entry for each map.

    It may also declare `mean` and `std`, per RGB channel on a scale of 0 to 1, and a method `load_pretrained()`.
    Its constructor may ask for `scale`.
    """

    out_channels: Sequence[int]
    strides: Sequence[int]

    def forward(self, images: Tensor, /) -> Sequence[Tensor]: ...


class Neck(Protocol):
    """Turns all of the backbone's maps into its own, fine to coarse and each of another stride.

    Its constructor may ask for `in_channels` and `in_strides`, which describe the backbone's maps, and for `scale`.
    """

    out_channels: Sequence[int]
    strides: Sequence[int]

    def forward(self, maps: Sequence[Tensor], /) -> Sequence[Tensor]: ...


class BoxHead(Protocol):
    """Gives a box and class scores at every point. The points are in the order of `heads.points.per_point`.

    Its constructor may ask for `num_classes`, for the neck's `in_channels` and `strides`, and for `scale`.

    Attributes:
        strides: The strides of those of the neck's maps that have points.
        anchors_per_cell: How many points a cell has, or None for an anchor-free head, which has one.
    """

    strides: Sequence[int]
    anchors_per_cell: int | None

    def forward(self, maps: Sequence[Tensor], /) -> tuple[Tensor, Tensor]:
        """Two tensors of the head's own design: one for the scores, and one for the boxes."""

    def scores(self, for_scores: Tensor, /) -> Tensor:
        """Probabilities (batch, points, classes)."""

    def boxes(self, for_boxes: Tensor, input_shape: Sequence[int], /) -> Tensor:
        """(batch, points, 4) xyxy in input pixels."""

    def loss(
        self, for_scores: Tensor, for_boxes: Tensor, input_shape: Sequence[int], targets: Targets, /
    ) -> tuple[dict[str, Tensor], Assignment]:
        """The losses by name, and the points that learn each object, from which the mask head learns too."""


class MaskHead(Protocol):
    """Gives prototypes for the whole image, and at each of the box head's points the weights that make its mask.

    Its constructor may ask for the same as a box head's, and for the box head's `point_strides` and `anchors_per_cell`.

    Attributes:
        decoder_kind: "prototypes" or "filters". It says how a mask is computed, and so what stride the prototypes have.
    """

    decoder_kind: DecoderKind

    def forward(self, maps: Sequence[Tensor], /) -> tuple[Tensor, Tensor]:
        """Weights (batch, points, m) and prototypes (batch, rows, columns, k)."""

    def loss(
        self, weights: Tensor, prototypes: Tensor, assigned: Assignment, samples: Sequence[DetDataSample], /
    ) -> dict[str, Tensor]: ...


class QueryDecoder(Protocol):
    """A DETR's decoder. Its constructor may ask for `num_classes`, and for the neck's `in_channels` and `strides`."""

    def forward(self, maps: Sequence[Tensor], /) -> tuple[Tensor, Tensor]:
        """Class logits (batch, queries, classes), and boxes (batch, queries, 4) as cx, cy, w, h from 0 to 1."""

    def training_sets(self, maps: Sequence[Tensor], targets: SetTargets, /) -> tuple[Sets, DenoisedSets | None]:
        """Every set of predictions that the loss is computed on."""


CONTRACTS: dict[str, type] = {
    "backbone": Backbone,
    "neck": Neck,
    "box_head": BoxHead,
    "mask_head": MaskHead,
    "decoder": QueryDecoder,
}
"""The protocol for each role. A role is a part's key in a model's config."""


def missing_members(part: object, role: str) -> list[str]:
    """What `part` lacks to play that role."""
    contract = CONTRACTS[role]
    methods = [name for name in vars(contract) if not name.startswith("_")]
    missing = [name for name in (*inspect.get_annotations(contract), *methods) if not hasattr(part, name)]
    inherits_only = getattr(type(part), "forward", None) is nn.Module.forward
    return [*missing, "forward"] if inherits_only else missing
