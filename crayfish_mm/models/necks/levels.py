"""Choosing among a backbone's maps."""

from collections.abc import Sequence

from crayfish_mm.common.errors import CrayfishError


def find_levels(neck: object, in_strides: Sequence[int], wanted: Sequence[int]) -> list[int]:
    """Where the `wanted` strides are among the backbone's outputs."""
    if not set(wanted) <= set(in_strides):
        raise CrayfishError(
            f"{type(neck).__name__} needs maps of strides {list(wanted)}, but the backbone gives {list(in_strides)}"
        )
    return [list(in_strides).index(stride) for stride in wanted]
