"""The registries that configs name components from, and the checked way to build one."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

import mmengine
from mmengine.registry import DefaultScope, Registry

from crayfish_mm.common.errors import CrayfishError, suggest


class _ModelRegistry(Registry):
    def build(self, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        """`crayfish_mm.models` sets the build function, so it is imported first."""
        self.import_from_location()
        return super().build(cfg, *args, **kwargs)


MODELS = _ModelRegistry("model", parent=mmengine.MODELS, scope="crayfish_mm", locations=["crayfish_mm.models"])
TRANSFORMS = Registry(
    "transform", parent=mmengine.TRANSFORMS, scope="crayfish_mm", locations=["crayfish_mm.data.transforms"]
)
OPTIMIZERS = Registry(
    "optimizer", parent=mmengine.OPTIMIZERS, scope="crayfish_mm", locations=["crayfish_mm.training.optimizers"]
)

Spec = Mapping[str, Any]
"""A component in a config: its registered `type`, and its arguments."""

MMDET = "mmdet."
"""What the type of one of MMDetection's components starts with."""

_WORD = re.compile(r"([\w-]|\.(?=\d))*")  # A dot may be a decimal point, as in regnetx_1.6gf.
_WEIGHTS_KEYS = ("checkpoint", "pretrained", "teacher_ckpt")


def build(registry: Registry, spec: Spec, **derived: Any) -> Any:
    """Build a component, passing it those of the `derived` values that its constructor names.

    Derived values (channels, strides, the class count) follow from other components, so a config may not set them.
    """
    parameters, arguments = parameters_of(registry, spec), dict(spec)
    name = arguments.pop("type")
    component = _look_up(registry, name)
    named = [key for key, parameter in parameters.items() if parameter.kind != parameter.VAR_KEYWORD]
    settable = [key for key in named if key not in derived]
    for key in arguments:
        if key in derived and key in named:
            raise CrayfishError(f"{name}: {key!r} is derived from the rest of the model and the data; remove it")
        if key not in named and len(named) == len(parameters):
            raise CrayfishError(f"{name}: unknown key {key!r}. {suggest(key, settable)}")
    derived = {key: value for key, value in derived.items() if key in named}
    if name.startswith(MMDET):
        return _build_mmdet(name, component, arguments | derived)
    try:
        return component(**arguments, **derived)
    except (TypeError, ValueError) as error:
        raise CrayfishError(f"{name} cannot be built from {arguments}: {error}") from error


def parameters_of(registry: Registry, spec: Spec) -> Mapping[str, inspect.Parameter]:
    """The parameters of the constructor that `spec` names."""
    if not isinstance(spec, Mapping) or "type" not in spec:
        raise CrayfishError(f"a {registry.name} is given as dict(type=..., ...), not {spec!r}")
    return inspect.signature(_look_up(registry, spec["type"])).parameters


def _look_up(registry: Registry, name: str) -> Any:
    """Only registered names count: `Registry.get` would import any dotted path that a checkpoint's config names."""
    if isinstance(name, str) and name.startswith(MMDET) and registry is MODELS:
        from mmdet.registry import MODELS as MMDET_MODELS

        registry, name = MMDET_MODELS, name.removeprefix(MMDET)
    registry.import_from_location()
    if not isinstance(name, str) or name not in registry.module_dict:
        raise CrayfishError(f"unknown {registry.name} type {name!r}. {suggest(str(name), registry.module_dict)}")
    return registry.module_dict[name]


def _build_mmdet(name: str, component: Any, arguments: Mapping[str, Any]) -> Any:
    """These build their own parts, through MMEngine's look-up."""
    vetted = mmengine.ConfigDict(_vetted(arguments, name))
    try:
        with DefaultScope.overwrite_default_scope("mmdet"):
            return component(**vetted)
    except Exception as error:  # They check their arguments with assertions, look-ups and whatever else.
        raise CrayfishError(f"{name} cannot be built: {type(error).__name__}: {error}") from error


def _vetted(node: Any, where: str) -> Any:
    """A copy of an MMDetection component's arguments that can name no code and no file.

    MMDetection imports some strings as dotted paths, evaluates others (the `type` of an NMS), and unpickles weights.
    So a string must be a plain word. Tuples become lists, as they do in a checkpoint's config.
    """
    if isinstance(node, Mapping):
        return {_vetted(key, where): _vetted(value, f"{where}.{key}") for key, value in node.items()}
    if isinstance(node, list | tuple):
        items = [_vetted(item, where) for item in node]
        return tuple(items) if where.endswith(".basesize_ratio_range") else items  # SSD's anchors insist on a tuple.
    key = where.rpartition(".")[2]
    if key in _WEIGHTS_KEYS and node:
        raise CrayfishError(f"{where}: only a backbone can be given weights; start a whole model with --load-from")
    if key == "type" and isinstance(node, str):
        if (node := node.removeprefix(MMDET)) not in (known := _mmdet_types()):
            hint = suggest(node, known)
            raise CrayfishError(f"{where}: unknown type {node!r}." + (f" {hint}" if hint.startswith("Did") else ""))
    elif not (_WORD.fullmatch(node) if isinstance(node, str) else isinstance(node, int | float | type | None)):
        raise CrayfishError(f"{where} must be a number or a plain word, not {node!r}")
    return node


def _mmdet_types() -> set[str]:
    from mmcv import ops
    from mmdet import registry

    own = (registry.MODELS, registry.TASK_UTILS, registry.WEIGHT_INITIALIZERS)
    return {*ops.__all__, *(name for each in own for name in (*each.module_dict, *each.parent.module_dict))}
