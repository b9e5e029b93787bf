"""Layers rewritten into equal forms that ONNX Runtime and OpenVINO run fast, at any batch size."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from crayfish_mm.models.heads.box import BINS, LeanBoxHead, YOLOBoxHead
from crayfish_mm.models.heads.mask import ProtoMaskHead
from crayfish_mm.models.heads.points import per_point, point_grid
from crayfish_mm.models.layers.dynamic_conv import DynamicConv
from crayfish_mm.models.layers.hg import HGStem
from crayfish_mm.models.layers.transformer import as_tokens
from crayfish_mm.models.layers.upsample import CARAFE


class _ConvolveWithComputed(torch.autograd.Function):
    """A convolution whose kernels are computed. PyTorch would refuse to export it without knowing their shape."""

    @staticmethod
    def forward(_: Any, x: Tensor, weight: Tensor, kernel: int, groups: int) -> Tensor:
        return functional.conv2d(x, weight, padding=kernel // 2, groups=groups)

    @staticmethod
    def symbolic(graph: Any, x: Any, weight: Any, kernel: int, groups: int) -> Any:
        return graph.op("Conv", x, weight, kernel_shape_i=[kernel] * 2, pads_i=[kernel // 2] * 4, group_i=groups)


class MixedConv(nn.Module):
    """`DynamicConv` with its BN folded into the experts, and a number of groups that does not follow the batch.

    The images lie side by side within each group, and zeros in the kernels keep them apart. For one image, that is
    one convolution with the mixed kernel: a quarter of the work of convolving with every expert.
    """

    def __init__(self, layer: DynamicConv) -> None:
        super().__init__()
        self.router, self.groups, norm = layer.router, layer.groups, layer.norm
        self.out_channels, (self.fan, self.kernel) = norm.num_features, layer.weight.shape[1:3]
        gain = norm.weight * (norm.get_buffer("running_var") + norm.eps).rsqrt()
        weight = layer.weight.reshape(layer.experts, self.out_channels, -1) * gain[:, None]
        bias = (layer.bias.view(layer.experts, -1) - norm.get_buffer("running_mean")) * gain + norm.bias
        self.weight = nn.Parameter(weight.flatten(1))
        # A bias that came from a matrix product would make OpenVINO copy the map out of channels-last and back.
        self.bias = nn.Conv2d(layer.experts, self.out_channels, 1, bias=False)
        self.bias.weight = nn.Parameter(bias.T[..., None, None].contiguous())

    def forward(self, x: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        groups, fan, kernel, each = self.groups, self.fan, self.kernel, self.out_channels // self.groups
        mixture = self.router(functional.adaptive_avg_pool2d(x, 1).flatten(1)).softmax(-1)
        mixed = (mixture @ self.weight).reshape(batch, groups, each, 1, fan * kernel**2).transpose(0, 1)
        apart = mixed * torch.eye(batch).reshape(1, batch, 1, batch, 1)
        weight = apart.reshape(batch * self.out_channels, batch * fan, kernel, kernel)
        joined = x.reshape(batch, groups, -1).transpose(0, 1).reshape(1, batch * groups * fan, height, width)
        y = _ConvolveWithComputed.apply(joined, weight, kernel, groups)
        y = y.reshape(groups, batch, -1).transpose(0, 1).reshape(batch, self.out_channels, height, width)
        return functional.silu(y + self.bias(mixture[..., None, None]))


class GatheredCARAFE(nn.Module):
    """`CARAFE` with every cell's neighbours fetched by one gather, and its softmax along the last axis."""

    def __init__(self, layer: CARAFE) -> None:
        super().__init__()
        self.kernel, self.encoder = layer.kernel, layer.encoder
        for parameter in self.encoder[-1].parameters():
            parameter.copy_(parameter.unflatten(0, (-1, 4)).transpose(0, 1).flatten(0, 1).clone())

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        kernel, reach = self.kernel, self.kernel // 2
        weights = self.encoder(x).permute(0, 2, 3, 1).reshape(-1, 4, kernel**2).softmax(-1)
        cells = functional.pad(x.permute(0, 2, 3, 1), (0, 0, reach, reach, reach, reach)).reshape(batch, -1, channels)
        pitch, shifts = width + 2 * reach, torch.arange(kernel)
        corners = (torch.arange(height)[:, None] * pitch + torch.arange(width)).reshape(-1, 1)
        near = cells.index_select(1, (corners + (shifts[:, None] * pitch + shifts).flatten()).flatten())
        y = torch.bmm(weights, near.reshape(-1, kernel**2, channels)).reshape(-1, width, 2, 2 * channels)
        return y.transpose(1, 2).reshape(batch, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)


class RowStem(nn.Module):
    """`HGStem`, pooling whole rows at once. Pixel by pixel, its few channels would fill little of a vector."""

    def __init__(self, stem: HGStem) -> None:
        super().__init__()
        self.enter, self.narrow, self.widen, self.leave = stem.enter, stem.narrow, stem.widen, stem.leave

    def forward(self, x: Tensor) -> Tensor:
        right_and_bottom, channels = (0, 1, 0, 1), self.enter.out_channels
        x = functional.pad(self.enter(x), right_and_bottom)
        batch, _, height, _ = x.shape
        rows = x.permute(0, 2, 3, 1).reshape(batch, height, 1, -1)
        pairs = torch.cat([rows[..., :-channels], rows[..., channels:]], 2).permute(0, 3, 1, 2)
        pooled = functional.max_pool2d(pairs, 2, stride=1).permute(0, 2, 3, 1).reshape(batch, height - 1, -1, channels)
        convolved = self.widen(functional.pad(self.narrow(x), right_and_bottom))
        return self.leave(torch.cat([pooled.permute(0, 3, 1, 2), convolved], 1))


class CoarsePrototypes(nn.Module):
    """The prototype branch, computed at the resolution of its input in two fifths of the operations.

    No activation parts its 2x2 transposed convolution from the 3x3 one that follows, and each of their outputs reads
    just 2x2 coarse cells. So one 2x2 convolution gives the four fine cells round each corner of the coarse grid.
    The transposed convolution's bias must stop at the padding, so it is carried by added channels that are constant.
    """

    _ADDED = 4  # One would do, but INT8 convolutions take channels in fours.

    def __init__(self, branch: Any) -> None:
        super().__init__()
        self.first, up, wide, last = branch
        width, self.channels = up.in_channels, last.out_channels
        conv = self.first.conv
        conv.weight = nn.Parameter(functional.pad(conv.weight, (0,) * 7 + (self._ADDED,)))
        conv.bias = nn.Parameter(functional.pad(conv.bias, (0, self._ADDED), value=1.0))
        constant = functional.silu(torch.ones(())) * self._ADDED
        spread = torch.cat([up.weight, (up.bias / constant)[None, :, None, None].expand(self._ADDED, -1, 2, 2)])
        # What each input channel of one coarse cell adds to the 4x4 fine cells that it reaches.
        reached = functional.conv2d(spread, wide.conv.weight, padding=2).reshape(-1, width, 2, 2, 2, 2)
        self.corners = nn.Conv2d(width + self._ADDED, 4 * width, 2, padding=1)
        self.corners.weight = nn.Parameter(reached.permute(3, 5, 1, 0, 2, 4).flip(-1, -2).flatten(0, 2))
        self.corners.bias = nn.Parameter(wide.conv.bias.repeat(4))
        self.last = nn.Conv2d(4 * width, 4 * self.channels, 1, groups=4)
        self.last.weight = nn.Parameter(last.conv.weight.repeat(4, 1, 1, 1))
        self.last.bias = nn.Parameter(last.conv.bias.repeat(4))

    def forward(self, x: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        y = functional.silu(self.last(functional.silu(self.corners(self.first(x)))))
        y = y.permute(0, 2, 3, 1).reshape(-1, width + 1, 2, 2 * self.channels).transpose(1, 2)
        return y.reshape(batch, 2 * height + 2, 2 * width + 2, self.channels)[:, 1:-1, 1:-1].permute(0, 3, 1, 2)


class SummedBoxHead(nn.Module):
    """A `SideHead`, with each side's softmax and expectation as the ratio of two sums that one product gives."""

    _MOST = 80.0  # Logits stay far within this, and its exponential times 16 bins stays finite.

    def __init__(self, head: Any) -> None:
        super().__init__()
        self.classes, self.sides, self.strides, self.scores = head.classes, head.sides, head.strides, head.scores
        bins = torch.arange(BINS, dtype=torch.float32)[:, None]
        signed = torch.block_diag(-bins, -bins, bins, bins)
        self.sums = nn.Parameter(torch.cat([signed, torch.block_diag(*[torch.ones_like(bins)] * 4)], 1))

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Class logits, and (batch, points, 4) offsets from each point to its box's edges, in cells."""
        maps = maps[-len(self.sides) :]
        odds = (branch(x).clamp(-self._MOST, self._MOST).exp() for branch, x in zip(self.sides, maps, strict=True))
        sums = torch.cat([as_tokens(level) @ self.sums for level in odds], 1)
        return per_point(self.classes, maps), sums[..., :4] / sums[..., 4:]

    def boxes(self, offsets: Tensor, input_shape: Sequence[int]) -> Tensor:
        centres, strides = point_grid(input_shape[0], input_shape[1], self.strides, offsets.device)
        return centres.repeat(1, 2) + offsets * strides


def _enlarges(branch: nn.Module) -> bool:
    return any(isinstance(layer, nn.ConvTranspose2d) for layer in branch.children())


@torch.no_grad()
def rewrite(model: nn.Module) -> nn.Module:
    """Change a deployed model in place. Subclasses may compute something else, so they are left as they are."""
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if type(layer) is DynamicConv:
                setattr(parent, name, MixedConv(layer))
            elif type(layer) is CARAFE:
                setattr(parent, name, GatheredCARAFE(layer))
            elif type(layer) is HGStem:
                setattr(parent, name, RowStem(layer))
            elif type(layer) in (YOLOBoxHead, LeanBoxHead):
                setattr(parent, name, SummedBoxHead(layer))
            elif type(parent) is ProtoMaskHead and name == "prototypes" and _enlarges(layer):
                setattr(parent, name, CoarsePrototypes(layer))
    return model.requires_grad_(False)
