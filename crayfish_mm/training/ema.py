"""The moving average of the weights, which is what gets validated and saved."""

import copy
import math

import torch
from torch import Tensor, nn

_MAX_DECAY = 0.9999
_WINDOW = 0.03


class MovingAverage:
    """Averages weights and BN statistics in one fused call. (Lightning's callback lists every tensor anew each step.)

    With `ramp`, the decay after step n is 0.9999 (1 - exp(-n / ramp)), which suits runs far longer than `ramp`.
    Without, the average spans about the last 3% of the steps so far, which suits a run of any length.
    """

    def __init__(self, model: nn.Module, ramp: int | None) -> None:
        self.model = copy.deepcopy(model).eval().requires_grad_(False)
        self.ramp = ramp
        self._live, self._averaged = _floats(model), _floats(self.model)
        self._statistics = list(zip(model.buffers(), self.model.buffers(), strict=True))

    def update(self, step: int) -> None:
        """`step` counts from 1."""
        decay = 1 - math.exp(-step / self.ramp) if self.ramp else 1 - 1 / (1 + _WINDOW * step)
        torch._foreach_lerp_(self._averaged, self._live, 1 - _MAX_DECAY * decay)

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
    return [tensor.detach() for tensor in (*model.parameters(), *model.buffers()) if tensor.is_floating_point()]
