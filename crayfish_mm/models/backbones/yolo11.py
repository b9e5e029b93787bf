"""The backbone of YOLO11, the DHBC paper's baseline."""

from torch import nn

from crayfish_mm.models.backbones.staged import StagedBackbone
from crayfish_mm.models.layers.conv import Conv
from crayfish_mm.models.layers.csp import SPPF, C3k2
from crayfish_mm.models.layers.psa import C2PSA
from crayfish_mm.models.scale import Scale
from crayfish_mm.registry import MODELS

# Nominal width after the strided convolution and after the C3k2; whether that nests C3k; its expansion.
_STAGES = ((128, 256, False, 0.25), (256, 512, False, 0.25), (512, 512, True, 0.5), (1024, 1024, True, 0.5))


@MODELS.register_module()
class YOLO11Backbone(StagedBackbone):
    def __init__(self, scale: Scale) -> None:
        widths = [scale.channels(64)]
        stages = []
        for nominal_down, nominal_out, nested, expansion in _STAGES:
            down, out = scale.channels(nominal_down), scale.channels(nominal_out)
            block = C3k2(down, out, scale.repeats(2), nested or scale.nested, expansion)
            stages.append(nn.Sequential(Conv(widths[-1], down, 3, 2), block))
            widths.append(out)
        stages[0].insert(0, Conv(3, widths[0], 3, 2))
        stages[-1].extend([SPPF(widths[-1], widths[-1]), C2PSA(widths[-1], scale.repeats(2))])
        super().__init__(stages, widths[1:])
