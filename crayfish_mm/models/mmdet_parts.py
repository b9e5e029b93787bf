"""What the adapters of MMDetection's backbones, necks and detectors share."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.logging import MMLogger
from mmengine.model import revert_sync_batchnorm
from torch import Tensor

from crayfish_mm.registry import MMDET, MODELS, Spec, build


def adapted(spec: Spec, adapter: str) -> Spec:
    """`spec` itself or, if its type starts with `mmdet.`, the adapter that wraps it. A list goes by its first item."""
    return {"type": adapter, "spec": spec} if type_name(spec).startswith(MMDET) else spec


def type_name(spec: Any) -> str:
    """What a message calls the part that `spec` describes."""
    first = spec[0] if isinstance(spec, list | tuple) and spec else spec
    return str(first.get("type")) if isinstance(first, Mapping) else str(first)


def is_ours(spec: Any) -> bool:
    """Inside an MMDetection detector, a name that both registries have means MMDetection's."""
    from mmdet.registry import MODELS as MMDET_MODELS

    MMDET_MODELS.import_from_location()
    return type_name(spec) in MODELS.module_dict and type_name(spec) not in MMDET_MODELS.module_dict


def prefixed(spec: Spec) -> Spec:
    """Inside an MMDetection detector, types are MMDetection's without saying so."""
    if not isinstance(spec, Mapping) or "type" not in spec:
        return spec  # for `build` to report
    return {**spec, "type": MMDET + str(spec["type"]).removeprefix(MMDET)}


def build_initialised(spec: Spec) -> Any:
    """MMDetection's constructors leave the initialisation to `init_weights`, and its SyncBN runs on GPUs only."""
    with quiet_mmengine():
        module = revert_sync_batchnorm(build(MODELS, prefixed(spec)))
        if hasattr(module, "init_weights"):
            module.init_weights()
    return module


@contextmanager
def quiet_mmengine() -> Iterator[None]:
    """It would print several lines for each parameter."""
    logger = MMLogger.get_current_instance()
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def zero_of(parameters: Iterable[Tensor]) -> Tensor | float:
    """Zero, computed from these parameters.

    Adding it to a loss gives each of them a gradient. Distributed training fails if a parameter gets none.
    """
    sums = [parameter.sum() for parameter in parameters if parameter.requires_grad]
    return 0 * torch.stack(sums).sum() if sums else 0.0
