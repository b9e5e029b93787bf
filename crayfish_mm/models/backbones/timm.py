"""Any timm model (Wightman, 2019) as a backbone."""

from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.models.backbones.norms import freeze_norms
from crayfish_mm.models.backbones.probe import probe
from crayfish_mm.models.backbones.timm_weights import create_with, download, read_weights
from crayfish_mm.registry import MODELS


@MODELS.register_module()
class TimmBackbone(nn.Module):
    """Gives the model's last map at each stride from 4 to 32.

    Args:
        model_name: An architecture, with or without the tag of its weights: `resnet18` or `resnet18.a1_in1k`.
        pretrained: What `load_pretrained` loads: True for the published weights, or the path of a weights file.
            Building never reads either, so a checkpoint loads without them.
        freeze_norm: Keep batch normalisation as it was loaded.
    """

    @torch.inference_mode(False)  # The probe needs gradients, even if the caller has turned them off.
    @torch.enable_grad()
    def __init__(self, model_name: str, pretrained: bool | str = False, freeze_norm: bool = False) -> None:
        super().__init__()
        if not isinstance(pretrained, bool | str | Path):
            raise ValueError("pretrained must be True, False or the path of a weights file")
        self.model_name, self.pretrained, self.freeze_norm = model_name, pretrained, freeze_norm
        self.body = _feature_extractor(model_name)
        by_stride = {
            stride: index for index, stride in enumerate(self.body.feature_info.reduction()) if 4 <= stride <= 32
        }
        self.strides, self.map_indices = list(by_stride), list(by_stride.values())
        self.out_channels = [self.body.feature_info.channels()[index] for index in self.map_indices]
        published = self.body.pretrained_cfg
        self.mean, self.std = published["mean"], published["std"]
        self.fixed_shape = tuple(published["input_size"][1:]) if published.get("fixed_input_size") else None

        wiring = probe(self.body, lambda: self.eval()(torch.zeros(1, 3, *(self.fixed_shape or (64, 64)))))
        self._folds = wiring.folds
        for parameter in wiring.unused:
            parameter.requires_grad_(False)  # Distributed training fails if a parameter gets no gradient.
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.freeze_norm:
            freeze_norms(self)
        return self

    def forward(self, x: Tensor) -> list[Tensor]:
        if self.fixed_shape and x.shape[2:] != self.fixed_shape:
            raise CrayfishError(f"{self.model_name} takes inputs of {self.fixed_shape} only, not {tuple(x.shape[2:])}")
        maps = self.body(x)
        channels_come_last = getattr(self.body, "output_fmt", None) == "NHWC"
        return [maps[index].permute(0, 3, 1, 2) if channels_come_last else maps[index] for index in self.map_indices]

    def load_pretrained(self) -> None:
        if self.pretrained:
            path = download(self.model_name) if self.pretrained is True else Path(self.pretrained).expanduser()
            loaded = create_with(self.model_name, read_weights(self.model_name, path), features_only=True)
            self.body.load_state_dict(loaded.state_dict())

    def merge_branches(self) -> None:
        """Fold each BN into the convolution that feeds it, keeping the activation that timm's BN layers may hold."""
        for conv_name, norm_name in self._folds:
            conv, norm = self.body.get_submodule(conv_name), self.body.get_submodule(norm_name)
            self.body.set_submodule(conv_name, fuse_conv_bn_eval(conv, norm))
            self.body.set_submodule(norm_name, getattr(norm, "act", nn.Identity()))
        self._folds = []


def _feature_extractor(model_name: str) -> Any:
    import timm

    architecture, _, tag = str(model_name).partition(".")
    if not timm.is_model(architecture):
        hint = suggest(architecture, timm.list_models())
        hint = hint if hint.startswith("Did") else "timm.list_models() gives the names."
        raise CrayfishError(f"timm has no model {architecture!r}. {hint}")
    if tag and model_name not in (tagged := timm.list_models(f"{architecture}.*", include_tags=True)):
        raise CrayfishError(f"timm has no weights named {model_name!r}. {suggest(model_name, tagged)}")
    try:
        return timm.create_model(model_name, features_only=True)
    except (RuntimeError, AssertionError, AttributeError) as error:
        raise CrayfishError(f"timm cannot give feature maps of {model_name}: {error}") from error
