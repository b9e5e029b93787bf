"""Batch normalisation over the images of all processes together (SyncBN), on GPUs and on CPUs.

torch's own `SyncBatchNorm` runs on GPUs only. Its converter also replaces each layer, which drops the activation that
timm keeps inside its normalisation layers. Here every layer stays what it is, and only its statistics are shared.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode


def share_batch_statistics(network: nn.Module) -> None:
    """While they train, the BN layers of `network` must then run in the same order in every process."""
    for layer in network.modules():
        if isinstance(layer, _BatchNorm):
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


def _forward(layer: _BatchNorm, x: Tensor) -> Tensor:
    if not layer.training:
        return type(layer).forward(layer, x)
    with _SharingStatistics():
        return type(layer).forward(layer, x)


class _SharingStatistics(TorchFunctionMode):
    """Inside this context, torch's `batch_norm` function is replaced by `_shared_batch_norm`."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_shared_batch_norm if func is nn.functional.batch_norm else func)(*args, **(kwargs or {}))


def _shared_batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not training:
        return nn.functional.batch_norm(x, running_mean, running_var, weight, bias, False, momentum, eps)
    with torch.no_grad():
        mean, var, count = _statistics(x)
        if running_mean is not None and running_var is not None:
            running_mean.lerp_(mean, momentum)
            running_var.lerp_(var * count / (count - 1).clamp(min=1), momentum)
    return _Normalise.apply(x, weight, bias, mean, var, count, eps)


def _statistics(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each channel's mean, variance and number of values, over all processes. One of them may have no values."""
    sums = x.new_zeros((3, x.shape[1]), dtype=torch.float64)
    if own_count := x.numel() // x.shape[1]:
        own_mean = x.mean(_other_axes(x), dtype=torch.float32)
        own_var = (x - _per_channel(own_mean, x)).square_().mean(_other_axes(x))
        sums[0], sums[1], sums[2] = 1, own_mean, own_var + own_mean.double().square()
        sums *= own_count
    torch.distributed.all_reduce(sums)
    count = sums[0].clamp(min=1)
    mean = sums[1] / count
    return mean.float(), (sums[2] / count - mean.square()).clamp(min=0).float(), count.float()


class _Normalise(torch.autograd.Function):
    """The mean and the variance depend on every process's input, so the backward pass shares two sums as well."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        mean: Tensor,
        var: Tensor,
        count: Tensor,
        eps: float,
    ) -> Tensor:
        ctx.save_for_backward(x, weight, mean, (var + eps).rsqrt(), count)
        return nn.functional.batch_norm(x, mean, var, weight, bias, False, 0.0, eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, inverse_std, count = ctx.saved_tensors
        gradient = gradient.float()
        normalised = (x - _per_channel(mean, x)).mul_(_per_channel(inverse_std, x))
        of_bias, of_weight = gradient.sum(_other_axes(x)), (gradient * normalised).sum(_other_axes(x))
        sums = torch.stack([of_bias, of_weight])
        torch.distributed.all_reduce(sums)
        shift, slope = (_per_channel(each, x) for each in sums / count)
        gain = _per_channel(inverse_std if weight is None else inverse_std * weight, x)
        of_x = (gradient - shift).addcmul_(normalised, slope, value=-1).mul_(gain).to(x.dtype)
        # The weight and the bias get this process's share only. DDP averages those, as it does for every parameter.
        wanted = zip((of_x, of_weight, of_bias), ctx.needs_input_grad, strict=False)
        return *(each if needed else None for each, needed in wanted), None, None, None, None


def _other_axes(x: Tensor) -> list[int]:
    return [0, *range(2, x.ndim)]


def _per_channel(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.ndim - 2))
