"""Found as `mmcv._ext` when mmcv has no compiled operators: those that MMDetection's usual detectors call.

The signatures are mmcv's, which passes in the tensors to fill. It calls the last two pairs on CUDA only.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torchvision import ops

from crayfish_mm.common.errors import CrayfishError


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = boxes.float()
    return ops.nms(torch.cat([boxes[:, :2], boxes[:, 2:] + offset], 1), scores.float(), iou_threshold)


def roi_align_forward(maps: Tensor, rois: Tensor, output: Tensor, *argmax: Tensor, **options: Any) -> None:
    output.copy_(_roi_align(maps, rois, **options))


def roi_align_backward(
    upstream: Tensor, rois: Tensor, argmax_y: Tensor, argmax_x: Tensor, gradient: Tensor, **options: Any
) -> None:
    # The operator is linear, so its gradient is the same at any input.
    _fill_gradients([gradient], lambda maps: _roi_align(maps, rois, **options), [torch.zeros_like(gradient)], upstream)


def _roi_align(
    maps: Tensor, rois: Tensor, aligned_height: int, aligned_width: int, pool_mode: int, **options: Any
) -> Tensor:
    if pool_mode != 1:
        _missing("roi_align with pool_mode='max'")
    return ops.roi_align(maps.float(), rois.float(), (aligned_height, aligned_width), **options)


def ms_deform_attn_forward(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor, im2col_step: int
) -> Tensor:
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

    return multi_scale_deformable_attn_pytorch(value, shapes.tolist(), locations, weights)


def ms_deform_attn_backward(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    upstream: Tensor,
    *gradients: Tensor,
    im2col_step: int,
) -> None:
    def attend(value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        return ms_deform_attn_forward(value, shapes, starts, locations, weights, im2col_step)

    _fill_gradients(gradients, attend, [value, locations, weights], upstream)


def sigmoid_focal_loss_forward(logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, **options: Any) -> None:
    output.copy_(_focal_loss(logits, labels, weight, **options))


def sigmoid_focal_loss_backward(
    logits: Tensor, labels: Tensor, weight: Tensor, gradient: Tensor, **options: Any
) -> None:
    _fill_gradients([gradient], lambda x: _focal_loss(x, labels, weight, **options), [logits], torch.ones_like(logits))


def _focal_loss(logits: Tensor, labels: Tensor, weight: Tensor, gamma: float, alpha: float) -> Tensor:
    """A label equal to the class count is the background. `weight` is empty, or has an entry per class."""
    wanted = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
    losses = ops.sigmoid_focal_loss(logits.float(), wanted.float(), alpha, gamma)
    return losses * weight[labels, None] if len(weight) else losses


def _fill_gradients(
    gradients: Sequence[Tensor], function: Callable[..., Tensor], inputs: Sequence[Tensor], upstream: Tensor
) -> None:
    with torch.enable_grad():
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        output = function(*leaves)
    for gradient, found in zip(gradients, torch.autograd.grad(output, leaves, upstream.to(output)), strict=True):
        gradient.copy_(found)


def _missing(name: str) -> NoReturn:
    raise CrayfishError(f"this model needs mmcv's compiled operator {name}; build onedl-mmcv with its ops")


def __getattr__(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)
    return lambda *args, **kwargs: _missing(name)
