"""Reading one dictionary of an MMDetection config, so that no key of it is passed over in silence."""

from collections.abc import Iterable, Mapping
from typing import Any

from crayfish_mm.common.errors import CrayfishError, suggest

Changes = dict[str, Any]
"""Our settings, by dotted key."""


def checked(node: Any, where: str, known: Iterable[str]) -> dict[str, Any]:
    """`node`, which may be None, without the keys that are None. A key that is not `known` is an error."""
    if not isinstance(node, Mapping | None):
        raise CrayfishError(f"config.{where} must be a dict, not {node!r}")
    given, known = {key: value for key, value in (node or {}).items() if value is not None}, set(known)
    for key in sorted(given.keys() - known):
        raise CrayfishError(f"config.{where}: unknown or unsupported key {key!r}. {suggest(key, known)}")
    return given


def unsupported(where: str, what: object, instead: str) -> CrayfishError:
    return CrayfishError(f"config.{where}: {what} is not supported. {instead}")


def type_of(node: Any, default: str = "") -> str:
    """A component's type without the scope that it may carry, as in `mmdet.Resize`."""
    name = node.get("type", default) if isinstance(node, Mapping) else default
    return str(name).removeprefix("mmdet.").removeprefix("mmengine.").removeprefix("mmcv.")


def as_list(node: Any) -> list[Any]:
    return list(node) if isinstance(node, list | tuple) else [node] if node else []
