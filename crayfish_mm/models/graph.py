"""Running a layer table: a network written as data, with a row per registered block."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.models.scale import Scale
from crayfish_mm.registry import MODELS, Spec, build

_PROBE_SIDE = 8


class MapShape(NamedTuple):
    channels: int
    stride: int


class LayerGraph(nn.Module):
    """Takes the `given` maps, in their order, and gives the last map at each stride, fine to coarse.

    A row is a block's `type` and arguments, and may have two more keys. `name` lets later rows read its map. `inputs`
    names the maps that it reads, concatenated: given ones, earlier rows' or, as by default, the one "above".

    `out_channels` and `repeats` are nominal, and `scale` makes them real. A block is passed the width of its input, as
    `in_channels` or `channels`, and is run once to measure its output, so it need declare nothing.

    Args:
        pass_on: At a stride that no row has, also output the input map of that stride.
    """

    def __init__(
        self, layers: Sequence[Spec], given: Mapping[str, MapShape], scale: Scale, pass_on: bool = False
    ) -> None:
        super().__init__()
        if not isinstance(layers, list | tuple) or not layers or not all(isinstance(row, Mapping) for row in layers):
            raise ValueError("layers must be a list of one or more dict(type=..., ...)")
        shapes, names = list(given.values()), {name: index for index, name in enumerate(given)}
        self.blocks = nn.ModuleList()
        self.sources: list[list[int]] = []
        for number, row in enumerate(layers):
            spec, names["above"] = dict(row), len(shapes) - 1
            name, inputs = spec.pop("name", None), spec.pop("inputs", "above")
            try:
                self.sources.append(_find(names, [inputs] if isinstance(inputs, str) else inputs))
                if name in names:
                    raise CrayfishError(f"the name {name!r} is taken")
                block, shape = _build_row(spec, [shapes[source] for source in self.sources[-1]], scale)
            except (CrayfishError, RuntimeError, TypeError) as error:
                raise CrayfishError(f"{type(self).__name__}, layers.{number}: {error}") from error
            if name is not None:
                names[name] = len(shapes)
            self.blocks.append(block)
            shapes.append(shape)

        last = {shape.stride: index for index, shape in enumerate(shapes) if pass_on or index >= len(given)}
        self.strides = sorted(last)
        self.output_indices = [last[stride] for stride in self.strides]
        self.out_channels = [shapes[index].channels for index in self.output_indices]
        # A row that nothing reads would get no gradient, which makes distributed training fail.
        for unread in sorted(set(range(len(given), len(shapes))).difference(self.output_indices, *self.sources)):
            raise CrayfishError(f"{type(self).__name__}, layers.{unread - len(given)}: nothing reads its map")

    def run(self, given: Sequence[Tensor]) -> list[Tensor]:
        maps = list(given)
        for block, sources in zip(self.blocks, self.sources, strict=True):
            inputs = [maps[source] for source in sources]
            maps.append(block(torch.cat(inputs, 1) if len(inputs) > 1 else inputs[0]))
        return [maps[index] for index in self.output_indices]


def _find(names: Mapping[str, int], inputs: Sequence[str]) -> list[int]:
    for name in inputs:
        if name not in names:
            raise CrayfishError(f"there is no map named {name!r} before it. {suggest(str(name), names)}")
    return [names[name] for name in inputs]


def _build_row(spec: dict[str, Any], inputs: Sequence[MapShape], scale: Scale) -> tuple[nn.Module, MapShape]:
    strides = [shape.stride for shape in inputs]
    if len(set(strides)) != 1:
        raise CrayfishError(f"its inputs must be maps of one stride, not {strides}")
    for key, make_real in (("out_channels", scale.channels), ("repeats", scale.repeats)):
        if key in spec:
            if not isinstance(spec[key], int) or spec[key] < 1:
                raise CrayfishError(f"{key} must be a whole number above 0, not {spec[key]!r}")
            spec[key] = make_real(spec[key])
    channels = sum(shape.channels for shape in inputs)
    block = build(MODELS, spec, in_channels=channels, channels=channels)
    if not isinstance(block, nn.Module):
        raise CrayfishError(f"{spec['type']} is not a layer")
    with torch.no_grad():
        _, out_channels, side, _ = block.eval()(torch.zeros(1, channels, _PROBE_SIDE, _PROBE_SIDE)).shape
    stride, remainder = divmod(strides[0] * _PROBE_SIDE, side)
    if remainder:
        raise CrayfishError(f"it turns a side of {_PROBE_SIDE} into {side}, which gives no whole stride")
    return block.train(), MapShape(out_channels, stride)
