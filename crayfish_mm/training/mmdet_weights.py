"""Starting from MMDetection's weights: a whole detector's `.pth`, or the backbone's that `init_cfg` names."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.models.backbones.mmdet import MMDetBackbone
from crayfish_mm.models.detectors.base import Detector
from crayfish_mm.models.detectors.mmdet import MMDetector
from crayfish_mm.training.downloads import local_file
from crayfish_mm.training.foreign_tensors import read_tensors

_LEAST_OF_A_BACKBONE = 2 / 3
"""A backbone may have layers that its ImageNet weights lack, such as attention plugins, but not much more."""


@dataclass(frozen=True)
class MMDetWeights:
    """A checkpoint of MMDetection. It does not say which images it was trained on, so it has no card."""

    path: Path
    tensors: Mapping[str, Tensor]
    card: None = None

    def load_into(self, detector: Detector, classes: list[str]) -> str:
        """As in MMDetection, a layer whose shape depends on the number of classes starts fresh if that differs."""
        if not isinstance(detector, MMDetector):
            raise CrayfishError(
                f"{self.path} is not a crayfish_mm checkpoint. If MMDetection wrote it, train with the config that it "
                'belongs to, as in _base_ = "mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py"'
            )
        model = detector.as_mmdet()
        fitting = _fitting(model, self.tensors)
        if (of_backbone := _share(model, fitting, "backbone.")) < _LEAST_OF_A_BACKBONE:
            raise CrayfishError(
                f"{self.path} is another kind of model: it fits only {of_backbone:.0%} of the config's backbone. "
                "Weights for the backbone alone belong in model.backbone.init_cfg"
            )
        _copy(fitting, model)
        fresh = list(
            dict.fromkeys(
                name.rpartition(".")[0] or name for name, _ in model.named_parameters() if name not in fitting
            )
        )
        listed = ", ".join(fresh[:6]) + (f" and {len(fresh) - 6} more" if fresh[6:] else "")
        return f"Loaded {_share(model, fitting):.0%} of the weights from {self.path}; new layers: {listed or 'none'}"


def load_published_backbone(backbone: MMDetBackbone) -> str:
    """Load the weights that the backbone names. Returns a line that says what was loaded."""
    source = str(backbone.pretrained)
    tensors = read_tensors(local_file(source, "start from random weights with model.backbone.init_cfg=None"))
    if getattr(backbone.body, "convert_weights", False):
        from mmdet.models.backbones import pvt, swin

        tensors = swin.swin_converter(tensors) if "Swin" in backbone.name else pvt.pvt_convert(tensors)
    prefix = backbone.prefix.rstrip(".") + "."
    tensors = {name.removeprefix(prefix): each for name, each in tensors.items() if name.startswith(prefix)} or tensors
    fitting = _fitting(backbone.body, tensors)
    own = dict(backbone.body.named_parameters())
    misfits = [name for name in tensors if name in own and name not in fitting]
    if (share := _share(backbone.body, fitting)) < _LEAST_OF_A_BACKBONE or misfits:
        raise CrayfishError(
            f"{source} does not fit this {backbone.name}: it covers {share:.0%} of its weights, and {len(misfits)} "
            "tensors have another shape. Name this backbone's weights in model.backbone.init_cfg, or set that to None"
        )
    _copy(fitting, backbone.body)
    return f"Loaded {share:.0%} of the backbone's weights from {source}"


def _fitting(model: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    own = model.state_dict()
    return {name: tensor for name, tensor in tensors.items() if name in own and own[name].shape == tensor.shape}


def _share(model: nn.Module, fitting: Mapping[str, Tensor], prefix: str = "") -> float:
    sizes = {name: each.numel() for name, each in model.named_parameters() if name.startswith(prefix)}
    return sum(size for name, size in sizes.items() if name in fitting) / max(sum(sizes.values()), 1)


def _copy(fitting: Mapping[str, Tensor], model: nn.Module) -> None:
    """`load_state_dict` would take tensors without their metadata for an old release's, and rename some of them."""
    own = model.state_dict()
    for name, tensor in fitting.items():
        own[name].copy_(tensor.detach())
