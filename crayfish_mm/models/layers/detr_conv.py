"""The convolution block of the RT-DETR family, whose batch normalisation has PyTorch's constants and not YOLO's."""

from functools import partial

from crayfish_mm.models.layers.conv import Conv

DetrConv = partial(Conv, norm={"eps": 1e-5, "momentum": 0.1})
