"""What `MODELS.build` does, for those who build a model in Python as they would in MMDetection."""

from collections.abc import Mapping
from typing import Any

from mmengine.registry import Registry, build_model_from_cfg

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.models.mmdet_parts import prefixed
from crayfish_mm.models.scale import scale_argument, scale_named
from crayfish_mm.registry import MODELS, Spec, build


def build_model(cfg: Any, registry: Registry, default_args: Spec | None = None) -> Any:
    """Build a whole detector, which is any config with a `backbone`, or one of its parts."""
    if not isinstance(cfg, Mapping):
        return build_model_from_cfg(cfg, registry, default_args)
    spec = _plain({**(default_args or {}), **cfg})
    ours = spec.get("type") in registry.module_dict and spec.get("_scope_", registry.scope) == registry.scope
    spec.pop("_scope_", None)
    if "backbone" in spec and isinstance(spec.get("type"), str):
        num_classes = spec.pop("num_classes", None if ours else _classes_of_heads(spec))
        if not isinstance(num_classes, int) or num_classes < 1:
            raise CrayfishError(
                f"{spec['type']} needs the number of classes, which training takes from the data: "
                "call MODELS.build(cfg.model, default_args=dict(num_classes=4))"
            )
        return build_detector(spec if ours else prefixed(spec), num_classes)
    if not ours:
        return build_model_from_cfg(dict(cfg), registry, default_args)
    if scale_argument({"type": spec["type"]}, scale_named("n")) and isinstance(spec.get("scale", "n"), str | None):
        spec["scale"] = scale_named(spec.get("scale", "n"))
    return build(registry, spec)


def _plain(node: Any) -> Any:
    """A copy in which MMEngine's `ConfigDict`s are ordinary dicts."""
    if isinstance(node, Mapping):
        return {key: _plain(value) for key, value in node.items()}
    return type(node)(map(_plain, node)) if type(node) in (list, tuple) else node


def _classes_of_heads(spec: Spec) -> int | None:
    """MMDetection's configs give the number in the box head, or in each of a cascade's box heads."""
    head = (spec.get("roi_head") or spec).get("bbox_head") or {}
    return (head if isinstance(head, Mapping) else head[0]).get("num_classes")


MODELS.build_func = build_model
