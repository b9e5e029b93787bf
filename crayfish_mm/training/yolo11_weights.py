"""Starting from a YOLO11 or YOLO11-seg state dict that was saved from Ultralytics as safetensors.

Its tensors are matched to our layers by name and shape. tools/benchmarks/yolo11_parity.py checks that both networks
then give the same outputs.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.models.backbones.yolo11 import YOLO11Backbone
from crayfish_mm.models.detectors.base import Detector
from crayfish_mm.models.heads.box import YOLOBoxHead
from crayfish_mm.models.heads.mask import ProtoMaskHead
from crayfish_mm.models.layers.conv import Conv
from crayfish_mm.models.layers.csp import SPPF, Bottleneck, C3k, C3k2
from crayfish_mm.models.layers.psa import C2PSA, Attention
from crayfish_mm.models.necks.pan import PAN
from crayfish_mm.models.scale import SCALES

_HOW_TO_SAVE = 'safetensors.torch.save_file(YOLO("yolo11n-seg.pt").model.state_dict(), "yolo11n-seg.safetensors")'
# The file numbers its layers: the backbone's are 0 to 10, the neck's 11 to 22, and both heads are layer 23.
_NECK = {"top4": "13", "out3": "16", "down3": "17", "out4": "19", "down4": "20", "out5": "22"}
_HEAD = "23"
# The scale by the first layer's width, and by whether the blocks are repeated.
_SCALES = {(16, False): "n", (32, False): "s", (64, False): "m", (64, True): "l", (96, True): "x"}


@dataclass(frozen=True)
class YOLO11Weights:
    """`tensors` are named as in the file, without the leading "model."."""

    path: Path
    tensors: Mapping[str, Tensor]
    scale: str
    card = None

    @classmethod
    def read(cls, path: Path) -> "YOLO11Weights":
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        if not path.is_file():
            raise CrayfishError(f"{path}: no such weights file")
        try:
            tensors = {re.sub(r"^(model\.)+", "", name): tensor for name, tensor in load_file(path).items()}
        except (SafetensorError, OSError) as error:
            raise CrayfishError(f"{path}: not a safetensors file, or a damaged one") from error
        only_yolo11_has = ("0.conv.weight", "10.m.0.attn.qkv.conv.weight", f"{_HEAD}.dfl.conv.weight")
        size = (len(tensors.get("0.conv.weight", ())), "10.m.1.attn.qkv.conv.weight" in tensors)
        if not (all(name in tensors for name in only_yolo11_has) and size in _SCALES):
            raise CrayfishError(
                f"{path} does not hold the weights of a YOLO11 or YOLO11-seg. Save those with {_HOW_TO_SAVE}. "
                "A backbone's own weights go in model.backbone.pretrained"
            )
        if "0.bn.weight" not in tensors:
            raise CrayfishError(
                f"{path} has no batch normalisation, because the model was fused. "
                f"Load the model again and save it at once: {_HOW_TO_SAVE}"
            )
        return cls(path, tensors, _SCALES[size])

    def load_into(self, detector: Detector, classes: list[str]) -> str:
        """Load each of YOLO11's parts that `detector` has. A layer is loaded whole, or keeps its random start."""
        layers = [
            (layer, name)
            for part in detector.modules()
            if isinstance(part, YOLO11Backbone | PAN | YOLOBoxHead | ProtoMaskHead)
            for layer, name in _layers(part, "")
        ]
        self._check_model(detector)
        if not isinstance(detector.backbone, YOLO11Backbone) and hasattr(detector.backbone, "load_pretrained"):
            detector.backbone.load_pretrained()
        has_masks = f"{_HEAD}.proto.upsample.weight" in self.tensors  # Pose models use `cv4` for something else.
        loaded: set[Tensor] = set()
        for layer, name in layers:
            own = layer.state_dict()
            stored = {key: self.tensors[f"{name}.{key}"] for key in own if f"{name}.{key}" in self.tensors}
            fits = all(key in stored and stored[key].shape == tensor.shape for key, tensor in own.items())
            if fits and (has_masks or not name.startswith(f"{_HEAD}.cv4")):
                layer.load_state_dict(stored)
                loaded.update(layer.parameters())
            elif int(name.partition(".")[0]) <= 10:
                raise CrayfishError(f"{self.path}: its layer {name} is not as in YOLO11{self.scale}")
        return self._summary(detector, loaded, len(classes))

    def _check_model(self, detector: Detector) -> None:
        if not any(isinstance(part, YOLO11Backbone | PAN) for part in detector.modules()):
            names = detector.part_names
            raise CrayfishError(
                f"{self.path} holds YOLO11's weights, which fit neither the backbone {names['backbone']} nor the neck "
                f"{names['neck']}; train configs/yolo/yolo11n_seg.py or configs/yolo/yolo11n.py from it"
            )
        if detector.scale != SCALES[self.scale]:
            own = next((name for name, scale in SCALES.items() if scale == detector.scale), None)
            raise CrayfishError(
                f"{self.path} is a YOLO11{self.scale}, but the config's model.scale is {own!r}; "
                f"add --cfg-options model.scale={self.scale}, or give the weights of that scale"
            )

    def _summary(self, detector: Detector, loaded: set[Tensor], num_classes: int) -> str:
        share = sum(each.numel() for each in loaded) / sum(each.numel() for each in detector.parameters())
        notes = [f"Loaded {share:.0%} of the weights from {self.path}, a YOLO11{self.scale}"]
        head = getattr(detector, "box_head", None)
        class_layers = set(head.classes.parameters()) if isinstance(head, YOLOBoxHead) else set()
        count = len(self.tensors.get(f"{_HEAD}.cv3.0.2.bias", ()))
        if class_layers and count != num_classes:
            notes.append(f"it has {count} classes and the data has {num_classes}, so the class layers start anew")
            loaded = loaded | class_layers
        elif class_layers & loaded:
            notes.append("it does not name its classes, so they are taken to be in the data's order")
        for role, part in detector.named_children():
            missing = [each not in loaded for each in part.parameters()]
            if any(missing):
                notes.append(f"it has no weights for {'' if all(missing) else 'part of '}the {role}")
        return "; ".join(notes)


def _layers(module: nn.Module, name: str) -> Iterator[tuple[nn.Module, str]]:
    """Every layer with weights under `module`, and its name in the file."""
    if isinstance(module, Conv | nn.Conv2d | nn.ConvTranspose2d):
        yield module, name
        return
    for child_name, child in _children(module).items():
        yield from _layers(child, f"{name}.{child_name}".lstrip("."))


def _children(module: Any) -> dict[str, Any]:
    """A block's modules, by their names in the file. A list of modules is numbered from 0."""
    match module:
        case YOLO11Backbone():
            return _children([layer for stage in module.stages.children() for layer in stage.children()])
        case PAN():
            return {number: getattr(module, name) for name, number in _NECK.items()}
        case YOLOBoxHead():
            # The file groups a class branch's four convolutions in pairs.
            separable = [branch for branch in module.classes if len(list(branch.children())) == 5]
            classes = [[[a, b], [c, d], last] for a, b, c, d, last in map(nn.Module.children, separable)]
            return {f"{_HEAD}.cv2": module.sides, f"{_HEAD}.cv3": classes}
        case ProtoMaskHead():
            prototypes = dict(zip(("cv1", "upsample", "cv2", "cv3"), module.prototypes.children(), strict=True))
            return {f"{_HEAD}.cv4": module.coefficients, f"{_HEAD}.proto": prototypes}
        case C3k2():
            return {"cv1": module.split, "cv2": module.merge, "m": module.chain}
        case C3k():
            return {"cv1": module.main[0], "cv2": module.bypass, "cv3": module.merge, "m": module.main[1:]}
        case Bottleneck():
            return {"cv1": module.body[0], "cv2": module.body[1]}
        case SPPF():
            return {"cv1": module.reduce, "cv2": module.merge}
        case C2PSA():
            pairs = zip(module.residuals[::2], module.residuals[1::2], strict=True)
            return {"cv1": module.split, "cv2": module.merge, "m": [{"attn": a, "ffn": b} for a, b in pairs]}
        case Attention():
            return {"qkv": module.qkv, "proj": module.project, "pe": module.position}
        case dict():
            return module
        case list() | nn.Sequential() | nn.ModuleList():
            return {str(number): child for number, child in enumerate(module)}
    return {}
