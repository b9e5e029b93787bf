"""The registries that configs name components from, and the checked way to build one."""

import inspect
from collections.abc import Mapping
from typing import Any

import mmengine
from mmengine.registry import Registry

from crayfish_mm.errors import CrayfishError, suggest

MODELS = Registry("model", parent=mmengine.MODELS, scope="crayfish_mm", locations=["crayfish_mm.models"])
TRANSFORMS = Registry(
    "transform", parent=mmengine.TRANSFORMS, scope="crayfish_mm", locations=["crayfish_mm.data.transforms"]
)
OPTIMIZERS = Registry(
    "optimizer", parent=mmengine.OPTIMIZERS, scope="crayfish_mm", locations=["crayfish_mm.training.optimizers"]
)

Spec = Mapping[str, Any]
"""A component in a config: its registered `type`, and its arguments."""


def build(registry: Registry, spec: Spec, **derived: Any) -> Any:
    """Build a component, passing it those of the `derived` values that its constructor names.

    Derived values (channels, strides, the class count) follow from other components, so a config may not set them.
    """
    if not isinstance(spec, Mapping) or "type" not in spec:
        raise CrayfishError(f"a {registry.name} is given as dict(type=..., ...), not {spec!r}")
    arguments = dict(spec)
    name = arguments.pop("type")
    component = _look_up(registry, name)
    parameters = inspect.signature(component).parameters
    named = [key for key, parameter in parameters.items() if parameter.kind != parameter.VAR_KEYWORD]
    settable = [key for key in named if key not in derived]
    for key in arguments:
        if key in derived and key in named:
            raise CrayfishError(f"{name}: {key!r} is derived from the rest of the model and the data; remove it")
        if key not in named and len(named) == len(parameters):
            raise CrayfishError(f"{name}: unknown key {key!r}. {suggest(key, settable)}")
    try:
        return component(**arguments, **{key: value for key, value in derived.items() if key in named})
    except (TypeError, ValueError) as error:
        raise CrayfishError(f"{name} cannot be built from {arguments}: {error}") from error


def _look_up(registry: Registry, name: str) -> Any:
    """Only registered names count: `Registry.get` would import any dotted path that a checkpoint's config names."""
    if isinstance(name, str) and name.startswith("mmdet.") and registry is MODELS:
        from mmdet.registry import MODELS as MMDET_MODELS

        registry, name = MMDET_MODELS, name.removeprefix("mmdet.")
    registry.import_from_location()
    if not isinstance(name, str) or name not in registry.module_dict:
        raise CrayfishError(f"unknown {registry.name} type {name!r}. {suggest(str(name), registry.module_dict)}")
    return registry.module_dict[name]
