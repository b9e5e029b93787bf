"""Replaying the network's forward and backward passes as CUDA graphs.

These networks are thousands of short kernels, so a fast GPU otherwise spends most of a step waiting for Python.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from crayfish_mm.models.detectors.base import Detector


class _Raw(nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.detector.raw(images))


def capture_raw(detector: Detector, images: Tensor) -> Callable[[Tensor], tuple[Tensor, ...]]:
    """`detector.raw` in training mode, for batches shaped like `images`, under the autocast that is in force."""
    # Capture has to run on a stream of its own, which is then the one that the gradients' nodes belong to.
    torch.autograd.graph.set_warn_on_accumulate_grad_stream_mismatch(False)
    statistics = [buffer.clone() for buffer in detector.buffers()]
    with torch.autocast("cuda", torch.bfloat16, torch.is_autocast_enabled("cuda"), cache_enabled=False):
        graphed: Any = torch.cuda.make_graphed_callables(_Raw(detector), (images.clone(),), allow_unused_input=True)
    for buffer, before in zip(detector.buffers(), statistics, strict=True):
        buffer.copy_(before)  # The warm-up passes were not training steps.
    return graphed
