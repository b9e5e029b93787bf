"""Each rewritten layer against the layer that it stands for."""

import copy

import pytest
import torch
from mmcv.cnn import ConvModule, fuse_conv_bn
from torch import nn

from crayfish_mm.config import load_config
from crayfish_mm.export.rewrites import rewrite
from crayfish_mm.models.heads.mask import ProtoMaskHead
from crayfish_mm.models.layers.dynamic_conv import DynamicConv
from crayfish_mm.models.layers.hg import HGStem
from crayfish_mm.models.layers.upsample import CARAFE
from crayfish_mm.models.scale import scale_named
from crayfish_mm.registry import MODELS, build
from tests.export.models import enliven
from tests.toys import DHBC


class Prototypes(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = ProtoMaskHead([16], [8], [8], None, scale_named("n"))

    def forward(self, x):
        return self.head([x])[1]


class Boxes(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = build(MODELS, load_config(DHBC)["model"]["box_head"], num_classes=2, in_channels=[16], strides=[8])

    def forward(self, x):
        return self.head.boxes(self.head([x])[1], [8 * side for side in x.shape[2:]])


LAYERS = {
    "boxes": (16, Boxes),
    "grouped": (16, lambda: DynamicConv(16, 24, 3, groups=2, router=4)),
    "pointwise": (16, lambda: DynamicConv(16, 8, 1, groups=1, router=4)),
    "carafe": (16, lambda: CARAFE(16)),
    "stem": (3, lambda: HGStem(8, 16)),
    "prototypes": (16, Prototypes),
}


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 6, 10)])
@pytest.mark.parametrize("name", LAYERS)
def test_equal_for_every_image_of_a_batch(name, shape):
    torch.manual_seed(0)
    channels, make = LAYERS[name]
    original = enliven(nn.Sequential(make()), torch.randn(4, channels, 8, 8))
    folded = copy.deepcopy(original)
    for module in folded.modules():
        if isinstance(module, ConvModule):
            fuse_conv_bn(module)
    rewritten = rewrite(folded)
    assert any(type(module).__module__ == rewrite.__module__ for module in rewritten.modules())
    batch, height, width = shape
    x = torch.randn(batch, channels, height, width) + 3 * torch.randn(batch, channels, 1, 1)
    alone = torch.cat([original(image[None]) for image in x])
    torch.testing.assert_close(rewritten(x), alone, atol=1e-4, rtol=1e-4)
