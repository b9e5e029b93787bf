"""HGNetV2 and D-HGNetV2, from "Lightweight detection and segmentation of crayfish parts using an improved YOLOv11n
segmentation model". docs/dhbc.md gives the reasons for the two presets.
"""

from collections.abc import Callable

from torch import nn

from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.models.backbones.staged import StagedBackbone
from crayfish_mm.models.layers.conv import Conv, depthwise
from crayfish_mm.models.layers.csp import SPPF
from crayfish_mm.models.layers.dynamic_conv import DynamicConv
from crayfish_mm.models.layers.hg import HGBlock, HGStem
from crayfish_mm.models.layers.psa import C2PSA
from crayfish_mm.models.scale import Scale
from crayfish_mm.registry import MODELS

Unit = Callable[[int, int], nn.Module]

# Nominal hidden width, nominal output width, and number of blocks.
_STAGES = ((48, 128, 1), (96, 512, 1), (192, 1024, 3), (384, 2048, 1))


class _HGNet(StagedBackbone):
    """Stages 1 and 2 chain `early` units, and stages 3 and 4 `late` ones."""

    def __init__(self, scale: Scale, early: Unit, late: Unit, act: str) -> None:
        channels = scale.channels(48)
        stages, widths = [], []
        for index, (nominal_hidden, nominal_out, blocks) in enumerate(_STAGES):
            hidden, out = scale.channels(nominal_hidden), scale.channels(nominal_out)
            stage = nn.Sequential(depthwise(channels, 3, 2, None) if index else HGStem(scale.channels(32), channels))
            unit = early if index < 2 else late
            for block in range(blocks):
                stage.append(HGBlock(channels, hidden, out, scale.repeats(6), unit, act, residual=block > 0))
                channels = out
            stages.append(stage)
            widths.append(out)
        widths[-1] = scale.channels(1024)
        stages[-1].extend([SPPF(channels, widths[-1]), C2PSA(widths[-1], scale.repeats(2))])
        super().__init__(stages, widths)


@MODELS.register_module()
class HGNetV2(_HGNet):
    def __init__(self, scale: Scale) -> None:
        def plain(channels: int, hidden: int) -> nn.Module:
            return Conv(channels, hidden, 3, act="ReLU")

        def light(channels: int, hidden: int) -> nn.Module:
            return nn.Sequential(Conv(channels, hidden, act=None), depthwise(hidden, 5, act="ReLU"))

        super().__init__(scale, plain, light, "ReLU")


def _grouped_dynamic(channels: int, hidden: int) -> nn.Module:
    dynamic = DynamicConv(hidden, hidden, 3, groups=hidden // 8, router=max(hidden // 4, 4))
    return nn.Sequential(Conv(channels, hidden, act=None), dynamic)


def _static(channels: int, hidden: int) -> nn.Module:
    return Conv(channels, hidden, 3)


def _pointwise_dynamic(channels: int, hidden: int) -> nn.Module:
    return DynamicConv(channels, hidden, 1, groups=1, router=4)


_PRESETS = {"text": (_grouped_dynamic, _grouped_dynamic), "table": (_static, _pointwise_dynamic)}


@MODELS.register_module()
class DHGNetV2(_HGNet):
    """The preset `text` follows the paper's prose, and `table` its parameter and FLOP counts."""

    def __init__(self, scale: Scale, preset: str = "text") -> None:
        if preset not in _PRESETS:
            raise CrayfishError(f"DHGNetV2: unknown preset {preset!r}. {suggest(preset, _PRESETS)}")
        super().__init__(scale, *_PRESETS[preset], "SiLU")
