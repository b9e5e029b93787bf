"""The neck of an MMDetection detector, fitted to whichever backbone it is given."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from crayfish_mm.models.mmdet_parts import build_initialised
from crayfish_mm.models.necks.levels import find_levels
from crayfish_mm.registry import MODELS, Spec


@MODELS.register_module()
class MMDetNeck(nn.Module):
    """Reads the backbone's maps of strides `reads`, or all of them. `spec` is one neck, a row of them, or None."""

    def __init__(
        self,
        in_channels: Sequence[int],
        in_strides: Sequence[int],
        spec: Spec | Sequence[Spec] | None,
        reads: Sequence[int] | None,
    ) -> None:
        super().__init__()
        self.levels = find_levels(self, in_strides, reads) if reads else list(range(len(in_strides)))
        channels = [in_channels[level] for level in self.levels]
        specs = [spec] if isinstance(spec, Mapping) else list(spec or ())
        if specs:
            takes_one_map = isinstance(specs[0].get("in_channels"), int)
            specs[0] = {**specs[0], "in_channels": channels[-1] if takes_one_map else channels}
        self.body = nn.Sequential(*map(build_initialised, specs))

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return list(self.body(tuple(maps[level] for level in self.levels)))
