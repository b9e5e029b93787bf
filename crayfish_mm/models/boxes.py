"""Box geometry on tensors."""

import math

import torch
from torch import Tensor

_EPS = 1e-7


def complete_iou(first: Tensor, second: Tensor) -> Tensor:
    """CIoU (Zheng et al., 2020) of (..., 4) xyxy boxes, which broadcast against each other.

    MMDetection's form drops the aspect term below IoU 0.5 and torchvision's does not broadcast, hence this one.
    """
    ax1, ay1, ax2, ay2 = first.unbind(-1)
    bx1, by1, bx2, by2 = second.unbind(-1)
    aw, ah, bw, bh = ax2 - ax1, ay2 - ay1, bx2 - bx1, by2 - by1
    shared_w = torch.minimum(ax2, bx2) - torch.maximum(ax1, bx1)
    shared_h = torch.minimum(ay2, by2) - torch.maximum(ay1, by1)
    shared = shared_w.clamp(min=0) * shared_h.clamp(min=0)
    iou = shared / (aw * ah + bw * bh - shared + _EPS)
    diagonal = (aw + bw - shared_w).square() + (ah + bh - shared_h).square() + _EPS
    distance = ((ax1 + ax2 - bx1 - bx2).square() + (ay1 + ay2 - by1 - by2).square()) / 4
    aspect = 4 / math.pi**2 * (torch.atan(aw / (ah + _EPS)) - torch.atan(bw / (bh + _EPS))).square()
    trade_off = (aspect / (1 - iou + aspect + _EPS)).detach()
    return iou - distance / diagonal - trade_off * aspect


def iou_and_giou(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU (Rezatofighi et al., 2019) of (..., 4) cx, cy, w, h boxes, which broadcast.

    Boxes without area give an IoU of 0. MMDetection's form waits for the GPU, to copy its epsilon there.
    """
    (first_centre, first_size), (second_centre, second_size) = first.chunk(2, -1), second.chunk(2, -1)
    sizes = first_size + second_size
    # Along each axis; negative where there is a gap.
    shared = torch.minimum(sizes / 2 - (first_centre - second_centre).abs(), torch.minimum(first_size, second_size))
    intersection = _area(shared.clamp(min=0))
    union = _area(first_size) + _area(second_size) - intersection
    enclosing = _area(sizes - shared)
    iou = intersection / union.clamp(min=_EPS)
    return iou, iou - (enclosing - union) / enclosing.clamp(min=_EPS)


def _area(sizes: Tensor) -> Tensor:
    return torch.mul(*sizes.unbind(-1))  # The backward pass of `prod` waits for the GPU.
