"""Any backbone of MMDetection (Chen et al., 2019), which a config names as `mmdet.ResNet`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.detection.resize import STRIDE
from crayfish_mm.models.backbones.probe import probe
from crayfish_mm.models.mmdet_parts import build_initialised, zero_of
from crayfish_mm.registry import MODELS, Spec

_PROBE_SIDE = 128


def checkpointed_modules(network: nn.Module) -> list[Any]:
    """Those built with MMDetection's `with_cp=True`, which saves memory by running them again in the backward pass."""
    return [module for module in network.modules() if getattr(module, "with_cp", False)]


@contextmanager
def _without_checkpointing(network: nn.Module) -> Iterator[None]:
    modules = checkpointed_modules(network)
    for module in modules:
        module.with_cp = False
    yield
    for module in modules:
        module.with_cp = True


@MODELS.register_module()
class MMDetBackbone(nn.Module):
    """Finds the channels and strides by running it once.

    A weights file, given as `pretrained` or as an `init_cfg` of type `Pretrained`, is read by `load_pretrained` alone.
    """

    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

    @torch.inference_mode(False)  # The probe needs gradients, even if the caller has turned them off.
    @torch.enable_grad()
    def __init__(self, spec: Spec) -> None:
        super().__init__()
        spec = dict(spec)
        self.name, self.pretrained, self.prefix = spec["type"], spec.pop("pretrained", None), "backbone"
        if isinstance(start := spec.get("init_cfg"), Mapping) and start.get("checkpoint"):
            self.pretrained, self.prefix = spec.pop("init_cfg").get("checkpoint"), start.get("prefix") or self.prefix
        self.body = build_initialised(spec)
        if not self.pretrained and "norm_eval" not in spec:
            self.body.norm_eval = False  # ResNet's default would freeze statistics that were never estimated.

        blank = torch.zeros(1, 3, _PROBE_SIDE, _PROBE_SIDE)
        maps = self.eval().body(blank)
        if not isinstance(maps, tuple | list):
            raise CrayfishError(f"{self.name} is no backbone: it does not give a list of maps")
        self.out_channels = [each.shape[1] for each in maps]
        self.strides = [round(_PROBE_SIDE / each.shape[3]) for each in maps]
        # Every neck reads the map of stride 32, but may skip finer ones. Parameters that affect only those, such as
        # Swin's output norms, would then get no gradient. So `forward` adds a zero computed from them to this map.
        self._always_read = max((index for index, stride in enumerate(self.strides) if stride <= STRIDE), default=0)
        with _without_checkpointing(self.body):  # A checkpointed block hides its parameters from the probe.
            unused = set(probe(self.body, lambda: [self.body(blank)[self._always_read]]).unused)
        self._skippable = [name for name, each in self.body.named_parameters() if each in unused and each.requires_grad]
        self.train()

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = list(self.body(x))
        if self.training and self._skippable:
            maps[self._always_read] = maps[self._always_read] + zero_of(map(self.body.get_parameter, self._skippable))
        return maps

    def load_pretrained(self) -> None:
        if not self.pretrained:
            return
        from timm.models import load_state_dict

        path = Path(str(self.pretrained)).expanduser()
        if not path.is_file():
            raise CrayfishError(
                f"{self.pretrained}: no such weights file for {self.name}. Download it and give its path, or use a "
                "TimmBackbone, which fetches its own"
            )
        try:
            state = load_state_dict(str(path), weights_only=True)
        except Exception as error:  # Each reader has errors of its own.
            raise CrayfishError(f"{path}: not a .safetensors file, nor a PyTorch file of tensors alone") from error
        prefix = self.prefix.rstrip(".") + "."
        state = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)} or state
        # The file's classifier is ignored, but extra blocks are an error: ResNet-34's file must not fit ResNet-18.
        own = self.body.state_dict()
        parts = {key.partition(".")[0] for key in own}
        state = {key: value for key, value in state.items() if key.partition(".")[0] in parts}
        misfits = [key for key, value in state.items() if key not in own or own[key].shape != value.shape]
        misfits += [key for key, _ in self.body.named_parameters() if key not in state]
        if misfits:
            raise CrayfishError(f"{path} does not fit {self.name}: {len(misfits)} tensors differ, first {misfits[0]}")
        self.body.load_state_dict(state, strict=False)
