"""Replaying the network's forward and backward passes as CUDA graphs.

These networks are thousands of short kernels, so a fast GPU otherwise spends most of a step waiting for Python.
"""

import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.notices import gist
from crayfish_mm.models.backbones.mmdet import checkpointed_modules
from crayfish_mm.models.detectors.base import Detector

CAPTURE_LOCK = threading.Lock()
"""Held during a capture. A process may make only one at a time, and pinning memory in another thread breaks it."""

CAPTURE_MODE = "thread_local"
"""In torch's default mode, a capture fails if any other thread of the program allocates CUDA memory meanwhile."""


class _Raw(nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.detector.raw(images))


def capture_raw(detector: Detector, images: Tensor) -> Callable[[Tensor], tuple[Tensor, ...]]:
    """`detector.raw` in training mode, for batches shaped like `images`, under the autocast that is in force."""
    if checkpointed_modules(detector):  # Their backward pass refuses `torch.autograd.grad`, which a capture uses.
        return detector.raw
    # Capture has to run on a stream of its own, which is then the one that the gradients' nodes belong to.
    torch.autograd.graph.set_warn_on_accumulate_grad_stream_mismatch(False)
    # Older versions of torch lack the option. There, the lock alone keeps the loaders' threads out of the capture.
    accepted = inspect.signature(torch.cuda.make_graphed_callables).parameters
    options: dict[str, Any] = {"capture_error_mode": CAPTURE_MODE} if "capture_error_mode" in accepted else {}
    statistics = [buffer.clone() for buffer in detector.buffers()]
    autocast = torch.autocast("cuda", torch.bfloat16, torch.is_autocast_enabled("cuda"), cache_enabled=False)
    try:
        with CAPTURE_LOCK, autocast:
            graphed: Any = torch.cuda.make_graphed_callables(
                _Raw(detector), (images.clone(),), allow_unused_input=True, **options
            )
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:  # A failed capture leaves the GPU's stream and random generator unfit to train on.
        raise CrayfishError(
            f"this network cannot run as a CUDA graph ({gist(error)}); add --cfg-options cuda_graph=False"
        ) from error
    for buffer, before in zip(detector.buffers(), statistics, strict=True):
        buffer.copy_(before)  # The warm-up passes were not training steps.

    def replay(images: Tensor) -> tuple[Tensor, ...]:
        outputs = graphed(images)
        # The whole network is one autograd node, which all outputs share.
        next(output.grad_fn for output in outputs if output.requires_grad).register_hook(_copy_gradients)
        return outputs

    return replay


def _copy_gradients(gradients: Sequence[Tensor | None], _: object) -> tuple[Tensor | None, ...]:
    """The graph returns its own buffers, which autograd would adopt as `.grad` and the next replay would overwrite.

    Accumulating two batches would then give twice the second one's gradient, and nothing of the first.
    """
    # Multiplying by one copies them all in a few fused kernels, where `clone` would launch one for each.
    copies = iter(torch._foreach_mul([each for each in gradients if each is not None], 1))
    return tuple(None if each is None else next(copies) for each in gradients)
