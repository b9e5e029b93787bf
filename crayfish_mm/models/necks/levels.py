"""Choosing among a backbone's maps."""

from collections.abc import Sequence

from crayfish_mm.models.contracts import PairingError


def find_levels(in_strides: Sequence[int], wanted: Sequence[int]) -> list[int]:
    """Where the `wanted` strides are among the backbone's outputs."""
    if not set(wanted) <= set(in_strides):
        reason = f"it needs maps of strides {list(wanted)}, but the backbone gives {list(in_strides)}"
        raise PairingError("backbone", reason)
    return [list(in_strides).index(stride) for stride in wanted]
