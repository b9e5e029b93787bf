"""The moving average of the weights, which is what gets validated and saved."""

import copy
import math
from itertools import compress

import torch
from torch import Tensor, nn

_WINDOW = 0.03


class MovingAverage:
    """Averages weights and BN statistics in one fused call. (Lightning's callback lists every tensor anew each step.)

    With `ramp`, the decay after step n is `decay` (1 - exp(-n / ramp)), which suits runs far longer than `ramp`.
    Without, the average spans about the last 3% of the steps so far, which suits a run of any length. A `ramp` of 0
    keeps the decay constant. A `decay` of 0 averages nothing, and without `buffers` only the weights are averaged.
    """

    def __init__(self, model: nn.Module, ramp: int | None, decay: float = 0.9999, buffers: bool = True) -> None:
        self.model = copy.deepcopy(model).eval().requires_grad_(False)
        self.ramp, self.decay, self.buffers = ramp, decay, buffers
        self._live, self._averaged = _floats(model), _floats(self.model)
        self._statistics = list(zip(model.buffers(), self.model.buffers(), strict=True))

    @torch.no_grad()
    def update(self, step: int) -> None:
        """`step` counts from 1. Frozen weights are passed over."""
        if self.ramp is None:
            share = 1 - 1 / (1 + _WINDOW * step)
        else:
            share = 1 - math.exp(-step / self.ramp) if self.ramp else float(step > 1)
        changing = [each.requires_grad or not isinstance(each, nn.Parameter) for each in self._live]
        averaged, live = (list(compress(tensors, changing)) for tensors in (self._averaged, self._live))
        torch._foreach_lerp_(averaged, live, 1 - self.decay * share)
        for current, kept in () if self.buffers else self._statistics:
            kept.copy_(current)

    def restore_statistics(self) -> None:
        """Replace the live model's BN statistics, which a non-finite batch will have spoilt."""
        for live, averaged in self._statistics:
            live.copy_(averaged)

    def share_from_first_process(self) -> None:
        """Processes agree on weights, but each has seen its own batches' statistics."""
        for _, averaged in self._statistics:
            torch.distributed.broadcast(averaged, 0)


def _floats(model: nn.Module) -> list[Tensor]:
    """Once each, where `state_dict` would repeat a shared tensor."""
    return [tensor for tensor in (*model.parameters(), *model.buffers()) if tensor.is_floating_point()]
