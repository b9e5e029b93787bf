"""What backbones that are a plain row of stages share."""

from collections.abc import Sequence

from torch import Tensor, nn


class StagedBackbone(nn.Module):
    """Gives the output of every stage. The first ends at stride 4, and each later one halves the size."""

    def __init__(self, stages: Sequence[nn.Module], out_channels: Sequence[int]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        self.out_channels = list(out_channels)
        self.strides = [4 << index for index in range(len(stages))]

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = []
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        return maps
