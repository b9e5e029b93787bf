"""A backbone maps normalised images to a list of maps, fine to coarse, and declares `out_channels` and `strides`.

One that expects more than division by 255 also declares `mean` and `std`, per RGB channel, on a scale of 0 to 1.
"""

from crayfish_mm.models.backbones import graph, hgnet, mmdet, resnet, timm, yolo11

__all__ = ["graph", "hgnet", "mmdet", "resnet", "timm", "yolo11"]
