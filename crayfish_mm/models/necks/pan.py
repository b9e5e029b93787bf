"""YOLO11's path aggregation network (after Liu et al., 2018): one pass down and one up, joining by concatenation."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from crayfish_mm.models.layers.conv import Conv
from crayfish_mm.models.layers.csp import C3k2
from crayfish_mm.models.layers.upsample import NEAREST
from crayfish_mm.models.necks.levels import find_levels
from crayfish_mm.models.scale import Scale
from crayfish_mm.registry import MODELS, Spec, build


@MODELS.register_module()
class PAN(nn.Module):
    strides = (8, 16, 32)

    def __init__(
        self, in_channels: Sequence[int], in_strides: Sequence[int], scale: Scale, upsample: Spec = NEAREST
    ) -> None:
        super().__init__()
        self.levels = find_levels(in_strides, self.strides)
        in3, in4, in5 = (in_channels[level] for level in self.levels)
        out3, out4, out5 = self.out_channels = [scale.channels(nominal) for nominal in (256, 512, 1024)]
        repeats = scale.repeats(2)
        self.up5 = build(MODELS, upsample, channels=in5)
        self.top4 = C3k2(in5 + in4, out4, repeats, scale.nested)
        self.up4 = build(MODELS, upsample, channels=out4)
        self.out3 = C3k2(out4 + in3, out3, repeats, scale.nested)
        self.down3 = Conv(out3, out3, 3, 2)
        self.out4 = C3k2(out3 + out4, out4, repeats, scale.nested)
        self.down4 = Conv(out4, out4, 3, 2)
        self.out5 = C3k2(out4 + in5, out5, repeats, nested=True)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        p3, p4, p5 = (maps[level] for level in self.levels)
        top4 = self.top4(torch.cat([self.up5(p5), p4], 1))
        out3 = self.out3(torch.cat([self.up4(top4), p3], 1))
        out4 = self.out4(torch.cat([self.down3(out3), top4], 1))
        return [out3, out4, self.out5(torch.cat([self.down4(out4), p5], 1))]
