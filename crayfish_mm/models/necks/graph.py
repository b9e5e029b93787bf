"""A neck written as a layer table."""

from collections.abc import Sequence

from torch import Tensor

from crayfish_mm.models.graph import LayerGraph, MapShape
from crayfish_mm.models.mmdet_parts import adapted
from crayfish_mm.models.scale import Scale, scale_argument
from crayfish_mm.registry import MODELS, Spec, build


@MODELS.register_module()
class GraphNeck(LayerGraph):
    """The backbone's maps of stride 4, 8, 16 and 32 are named P2, P3, P4 and P5. The coarsest is above the first row.

    `then` is a neck that follows. It reads the table's maps in place of the backbone's of the same strides.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        in_strides: Sequence[int],
        scale: Scale,
        layers: Sequence[Spec],
        then: Spec | None = None,
    ) -> None:
        shapes = map(MapShape, in_channels, in_strides)
        super().__init__(layers, {f"P{shape.stride.bit_length() - 1}": shape for shape in shapes}, scale, bool(then))
        self.then = None
        if then:
            then = adapted(then, "MeasuredMMDetNeck")
            inputs = {"in_channels": self.out_channels, "in_strides": self.strides}
            self.then = build(MODELS, then, **inputs, **scale_argument(then, scale))
            self.out_channels, self.strides = self.then.out_channels, self.then.strides

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return self.run(maps) if self.then is None else self.then(self.run(maps))
