"""A trial run on a blank image, which checks that each part of a new detector gives what it declares.

A wrong stride raises no error in training. The model would learn, and then draw its boxes or masks in the wrong place.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor, nn

from crayfish_mm.common.errors import CrayfishError

TRIAL_SHAPE = (96, 160)
"""Height and width. They differ, and neither is a multiple of 64, as is true of many real inputs."""


@contextmanager
def without_side_effects(network: nn.Module) -> Iterator[None]:
    """Leave batch normalisation's statistics and the random number generator as they were."""
    was_training = network.training
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            network.eval()
            yield
    finally:
        network.train(was_training)


@contextmanager
def blaming(problem: str) -> Iterator[None]:
    """Report any failure of a part's own code as a mistake in the config, in a message that starts with `problem`."""
    try:
        yield
    except Exception as error:
        reason = str(error) if isinstance(error, CrayfishError) else f"{type(error).__name__}: {error}"
        raise CrayfishError(f"{problem}: {reason}") from error


def grid(stride: int, input_shape: Sequence[int] = TRIAL_SHAPE) -> tuple[int, int]:
    """The rows and columns of a map. A last cell that the input only partly fills still counts."""
    return -(-input_shape[0] // stride), -(-input_shape[1] // stride)


def blank_maps(channels: Sequence[int], strides: Sequence[int], shape: Sequence[int] = TRIAL_SHAPE) -> list[Tensor]:
    return [torch.zeros(1, width, *grid(stride, shape)) for width, stride in zip(channels, strides, strict=True)]


def check_maps(maps: Any, channels: Sequence[int], strides: Sequence[int], exact_up_to: float = math.inf) -> None:
    """Maps of a stride above `exact_up_to` may have any size."""
    if not isinstance(maps, list | tuple) or not all(isinstance(each, Tensor) for each in maps):
        raise CrayfishError(f"it must give a list of maps, not a {type(maps).__name__}")
    if not len(maps) == len(channels) == len(strides):
        raise CrayfishError(f"it gives {len(maps)} maps, but declares out_channels {channels} and strides {strides}")
    for each, width, stride in zip(maps, channels, strides, strict=True):
        size = grid(stride) if stride <= exact_up_to else (None, None)
        check_shape(f"its map of {width} channels and stride {stride}", each, (1, width, *size))


def check_shape(name: str, tensor: Tensor, expected: Sequence[int | None]) -> None:
    """None in `expected` stands for any size."""
    shape = tuple(tensor.shape)
    if len(shape) != len(expected) or any(size not in (None, got) for got, size in zip(shape, expected, strict=True)):
        wanted = ", ".join("any" if size is None else str(size) for size in expected)
        raise CrayfishError(
            f"for an image {TRIAL_SHAPE[0]} high and {TRIAL_SHAPE[1]} wide, {name} must have the shape ({wanted}), "
            f"not {shape}"
        )


def one_object(mask_stride: int) -> DetDataSample:
    """The labels of a trial image with one square in it."""
    corner, side = 16, 32
    instances = InstanceData(
        bboxes=torch.tensor([[corner, corner, corner + side, corner + side]], dtype=torch.float32),
        labels=torch.zeros(1, dtype=torch.int64),
        mask_windows=np.array([[corner, corner, side, side]]) // mask_stride,
        mask_crops=[np.full((side // mask_stride,) * 2, 255, np.uint8)],
    )
    return DetDataSample(metainfo={"img_shape": TRIAL_SHAPE}, gt_instances=instances)
