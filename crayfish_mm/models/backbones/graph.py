"""A backbone written as a layer table."""

from collections.abc import Sequence

from torch import Tensor

from crayfish_mm.models.graph import LayerGraph, MapShape
from crayfish_mm.models.scale import Scale
from crayfish_mm.registry import MODELS, Spec


@MODELS.register_module()
class GraphBackbone(LayerGraph):
    """Gives the table's last map at each stride from 4 on."""

    def __init__(self, scale: Scale, layers: Sequence[Spec]) -> None:
        super().__init__(layers, {"image": MapShape(3, 1)}, scale)
        finer = sum(stride < 4 for stride in self.strides)
        del self.output_indices[:finer], self.strides[:finer], self.out_channels[:finer]

    def forward(self, x: Tensor) -> list[Tensor]:
        return self.run([x])
