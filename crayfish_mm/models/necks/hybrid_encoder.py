"""RT-DETR's hybrid encoder (Zhao et al., 2024): attention on the coarsest map (AIFI), then fusion across levels (CCFM).

SCM-DETR (Liu et al., 2026) leaves it unchanged and replaces one output, F, with enhancer(F, scale_fusion(backbone)).
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from crayfish_mm.models.layers.detr_conv import DetrConv
from crayfish_mm.models.layers.rep import RepC3
from crayfish_mm.models.layers.transformer import FeedForward, SelfAttention, as_tokens
from crayfish_mm.models.layers.upsample import Nearest
from crayfish_mm.models.necks.levels import find_levels
from crayfish_mm.registry import MODELS, Spec, build


def position_code(rows: int, columns: int, width: int, device: torch.device) -> Tensor:
    """(cells, width), row by row: sin(r f), cos(r f), sin(c f), cos(c f), for frequencies f from 1 down to 1e-4."""
    frequencies = (torch.arange(width // 4, device=device) * (math.log(1e-4) / (width // 4))).exp()
    # max(rows, columns) angles would do, but an export would then fix which side is the longer.
    angles = torch.arange(rows + columns, device=device)[:, None] * frequencies
    code = torch.cat([angles.sin(), angles.cos()], 1)
    return torch.cat(torch.broadcast_tensors(code[:rows, None], code[None, :columns]), -1).flatten(0, 1)


class AIFI(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        if width % 4:
            raise ValueError("the position code needs a width that is a multiple of 4")
        self.attention = SelfAttention(width, heads)
        self.feed_forward = FeedForward(width, hidden, nn.GELU)

    def forward(self, x: Tensor) -> Tensor:
        _, width, rows, columns = x.shape
        tokens = self.feed_forward(self.attention(as_tokens(x), position_code(rows, columns, width, x.device)))
        return tokens.unflatten(1, (rows, columns)).permute(0, 3, 1, 2)


@MODELS.register_module()
class HybridEncoder(nn.Module):
    """Gives three maps, each `width` wide.

    Args:
        hidden: The width of AIFI's feed-forward layer.
        expansion: The width inside the RepC3 blocks, as a share of `width`.
        scale_fusion: Makes one more map of stride 16 from the backbone's three, such as `MSDM`.
        enhancer: Merges that map into one output, such as `CSFN`. Without it the two are added.
        enhanced_stride: Which output that is, 16 or 8. The paper does not say.
    """

    strides = (8, 16, 32)

    def __init__(
        self,
        in_channels: Sequence[int],
        in_strides: Sequence[int],
        width: int = 256,
        heads: int = 8,
        hidden: int = 1024,
        expansion: float = 0.5,
        scale_fusion: Spec | None = None,
        enhancer: Spec | None = None,
        enhanced_stride: int = 16,
    ) -> None:
        super().__init__()
        if enhancer and not scale_fusion:
            raise ValueError("an enhancer merges the map that a scale_fusion makes, so it needs one")
        if enhanced_stride not in (8, 16):
            raise ValueError("enhanced_stride must be 8 or 16")
        self.levels = find_levels(in_strides, self.strides)
        read_channels = [in_channels[level] for level in self.levels]
        self.out_channels = [width] * 3
        self.projections = nn.ModuleList(DetrConv(channels, width, act=None) for channels in read_channels)
        self.aifi = AIFI(width, heads, hidden)
        self.up = Nearest()
        self.lateral5, self.top4 = DetrConv(width, width), RepC3(2 * width, width, expansion)
        self.lateral4, self.out3 = DetrConv(width, width), RepC3(2 * width, width, expansion)
        self.down3, self.out4 = DetrConv(width, width, 3, 2), RepC3(2 * width, width, expansion)
        self.down4, self.out5 = DetrConv(width, width, 3, 2), RepC3(2 * width, width, expansion)
        self.scale_fusion = (
            build(MODELS, scale_fusion, in_channels=read_channels, width=width) if scale_fusion else None
        )
        self.enhancer = build(MODELS, enhancer, width=width) if enhancer else None
        self.enhanced_level = self.strides.index(enhanced_stride)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        inputs = [maps[level] for level in self.levels]
        p3, p4, p5 = (project(x) for project, x in zip(self.projections, inputs, strict=True))
        top5 = self.lateral5(self.aifi(p5))
        top4 = self.lateral4(self.top4(torch.cat([self.up(top5), p4], 1)))
        out3 = self.out3(torch.cat([self.up(top4), p3], 1))
        out4 = self.out4(torch.cat([self.down3(out3), top4], 1))
        outputs = [out3, out4, self.out5(torch.cat([self.down4(out4), top5], 1))]
        if self.scale_fusion is not None:
            level, fused = self.enhanced_level, self.scale_fusion(inputs)
            outputs[level] = (self.enhancer or torch.add)(outputs[level], fused if level else self.up(fused))
        return outputs
