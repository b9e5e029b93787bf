"""What the adapters of MMDetection's backbones, necks and detectors share."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from mmengine.logging import MMLogger
from mmengine.model import revert_sync_batchnorm
from torch import Tensor

from crayfish_mm.registry import MMDET, MODELS, Spec, build


def adapted(spec: Spec, adapter: str) -> Spec:
    """`spec` itself or, if its type starts with `mmdet.`, the adapter that wraps it."""
    theirs = isinstance(spec, Mapping) and str(spec.get("type")).startswith(MMDET)
    return {"type": adapter, "spec": spec} if theirs else spec


def prefixed(spec: Spec) -> Spec:
    """Inside an MMDetection detector, types are MMDetection's without saying so."""
    if not isinstance(spec, Mapping) or "type" not in spec:
        return spec  # for `build` to report
    return {**spec, "type": MMDET + str(spec["type"]).removeprefix(MMDET)}


def build_initialised(spec: Spec) -> Any:
    """MMDetection's constructors leave the initialisation to `init_weights`, and its SyncBN runs on GPUs only."""
    logger = MMLogger.get_current_instance()
    was_disabled, logger.disabled = logger.disabled, True  # It would print three lines per parameter.
    try:
        module = revert_sync_batchnorm(build(MODELS, prefixed(spec)))
        if hasattr(module, "init_weights"):
            module.init_weights()
    finally:
        logger.disabled = was_disabled
    return module


def zero_of(parameters: Iterable[Tensor]) -> Tensor | float:
    """Add this to a result to give each parameter a gradient. Several processes wait for a missing one for ever."""
    sums = [parameter.sum() for parameter in parameters if parameter.requires_grad]
    return 0 * torch.stack(sums).sum() if sums else 0.0
