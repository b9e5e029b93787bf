"""MMDetection's necks, fitted to whichever backbone they are given."""

from collections.abc import Mapping, Sequence
from typing import Any, get_origin

from torch import Tensor, nn

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.models.contracts import PairingError
from crayfish_mm.models.mmdet_parts import build_initialised, prefixed, type_name
from crayfish_mm.models.necks.levels import find_levels
from crayfish_mm.models.scale import Scale
from crayfish_mm.models.trial import blank_maps, without_side_effects
from crayfish_mm.registry import MODELS, Spec, parameters_of

_MEASURING_SHAPE = (128, 256)  # Wide enough to tell the coarsest strides apart.


@MODELS.register_module()
class MMDetNeck(nn.Module):
    """The neck of one of MMDetection's detectors. `spec` is one neck, a list of them to run in turn, or None.

    It reads the backbone's maps of the strides `reads`, or all of them.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        in_strides: Sequence[int],
        spec: Spec | Sequence[Spec] | None,
        reads: Sequence[int] | None,
    ) -> None:
        super().__init__()
        self.levels = find_levels(in_strides, reads) if reads else list(range(len(in_strides)))
        specs = _as_list(spec)
        if specs:
            specs[0] = _with_inputs(specs[0], [in_channels[level] for level in self.levels])
        try:
            self.body = nn.Sequential(*map(build_initialised, specs))
        except CrayfishError as error:
            if isinstance(error.__cause__, AssertionError | IndexError):  # This is how they refuse a number of maps.
                given = [in_strides[level] for level in self.levels]
                raise PairingError("backbone", f"it was given the maps of strides {given}, and {error}") from error
            raise

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return list(self.body(tuple(maps[level] for level in self.levels)))


@MODELS.register_module()
class MeasuredMMDetNeck(MMDetNeck):
    """One of MMDetection's necks in one of our detectors. It is run once to find its `out_channels` and `strides`.

    By default it gives as many maps as it reads, and they are as wide as `BiFPN`'s at this `scale`.
    """

    def __init__(
        self, in_channels: Sequence[int], in_strides: Sequence[int], scale: Scale, spec: Spec | Sequence[Spec]
    ) -> None:
        first, *rest = _as_list(spec)
        reads, parameters = _strides_to_read(first, in_strides), parameters_of(MODELS, first)
        if "num_outs" in parameters and not first.get("start_level"):
            first = {"num_outs": len(reads), **first}
        if "out_channels" in parameters:
            width, for_each_map = scale.channels(256), get_origin(parameters["out_channels"].annotation) is list
            first = {"out_channels": [width] * len(reads) if for_each_map else width, **first}
        super().__init__(in_channels, in_strides, [first, *rest], reads)
        try:
            with without_side_effects(self):
                maps = super().forward(blank_maps(in_channels, in_strides, _MEASURING_SHAPE))
        except Exception as error:  # Its layers can raise anything.
            reason = f"it fails on maps of {list(in_channels)} channels ({type(error).__name__}: {error})"
            raise PairingError("backbone", reason) from error
        self.order = sorted(range(len(maps)), key=lambda index: -maps[index].shape[3])  # Some give the coarsest first.
        self.out_channels = [maps[index].shape[1] for index in self.order]
        self.strides = [round(_MEASURING_SHAPE[1] / maps[index].shape[3]) for index in self.order]

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        outputs = super().forward(maps)
        return [outputs[index] for index in self.order]


def _as_list(spec: Spec | Sequence[Spec] | None) -> list[Spec]:
    return [spec] if isinstance(spec, Mapping) else list(spec or ())


def _strides_to_read(spec: Spec, in_strides: Sequence[int]) -> Sequence[int]:
    """In MMDetection, the backbone's `out_indices` choose the maps. Ours give all, so the neck's keys choose."""
    if isinstance(written := spec.get("in_channels"), list | tuple):
        return in_strides[-len(written) :]
    if spec.get("start_level"):
        return in_strides
    if isinstance(count := spec.get("num_outs"), int):
        return in_strides[-count:]
    return [stride for stride in in_strides if stride >= 8]


def _with_inputs(spec: Spec, channels: Sequence[int]) -> Spec:
    """Fill in `in_channels`, and any count of maps that the neck needs and the config leaves out."""
    parameters, name = parameters_of(MODELS, prefixed(spec)), type_name(prefixed(spec))
    annotation = parameters["in_channels"].annotation if "in_channels" in parameters else None
    takes_one_map = isinstance(spec.get("in_channels"), int) or annotation is int or name == "mmdet.DyHead"
    start = spec.get("start_level", parameters["start_level"].default if "start_level" in parameters else 0)
    counts: dict[str, Any] = {
        key: len(channels[start:])
        for key in ("num_outs", "num_scales", "num_levels")
        if key in parameters and parameters[key].default is parameters[key].empty
    }
    if name == "mmdet.YOLOV3Neck":  # It alone lists its inputs from coarse to fine.
        channels = channels[::-1]
    return {**counts, **spec, "in_channels": channels[-1] if takes_one_map else channels}
