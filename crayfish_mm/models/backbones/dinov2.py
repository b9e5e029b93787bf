"""DINOv2 (Oquab et al., 2023) as a backbone, with a pyramid (after Li et al., 2022) and a branch for fine detail.

The transformer says what lies where, much the same in a drawing as in a photograph, but only patch by patch. A few
convolutions on the pixels add the edges.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.models.backbones.timm_weights import download, read_weights
from crayfish_mm.models.layers.detr_conv import DetrConv
from crayfish_mm.registry import MODELS

DINOV2_SMALL = "vit_small_patch14_dinov2.lvd142m"

_STRIDE = 16


@MODELS.register_module()
class DINOv2Backbone(nn.Module):
    """The transformer sees the image resized so that its patches fall on a grid of stride 16.

    Args:
        model_name: One of timm's DINOv2 models.
        pretrained: As for `TimmBackbone`.
        frozen: Keep the transformer as it was published, and train only the rest.
        widths: The channels at strides 4, 8, 16 and 32.
        dropout: The share of the transformer's channels that each training image lacks.
        cache_gb: Memory for a frozen transformer's features in training. They are computed once for each different
            input, which saves most of the time if `data.variants` makes the inputs repeat.
    """

    strides = (4, 8, 16, 32)

    def __init__(
        self,
        model_name: str = DINOV2_SMALL,
        pretrained: bool | str = False,
        frozen: bool = True,
        widths: Sequence[int] = (24, 48, 128, 128),
        dropout: float = 0.2,
        cache_gb: float = 0.0,
    ) -> None:
        super().__init__()
        if len(widths) != len(self.strides):
            raise ValueError(f"widths must have a value for each of the strides {self.strides}")
        self.body = _Transformer(model_name, pretrained).requires_grad_(not frozen)
        self.mean, self.std = (self.body.vit.pretrained_cfg[key] for key in ("mean", "std"))
        self.frozen, self.out_channels = frozen, list(widths)
        self.cache = _Cache(cache_gb * 2**30)
        fine, middle, main, coarse = widths
        self.dropout = nn.Dropout2d(dropout)
        self.project = DetrConv(2 * self.body.vit.embed_dim, main, act="ReLU")
        self.context = nn.ModuleList(DetrConv(main, main, 3, dilation=each, act="ReLU") for each in (1, 2))
        self.down = nn.Sequential(DetrConv(main, coarse, 3, 2, act="ReLU"), DetrConv(coarse, coarse, 3, act="ReLU"))
        self.up = nn.Sequential(DetrConv(main, 4 * middle, act=None), nn.PixelShuffle(2))
        self.detail = nn.Sequential(DetrConv(3, 16, 3, 2, act="ReLU"), DetrConv(16, fine, 3, 2, act="ReLU"))
        self.detail_down = DetrConv(fine, middle, 3, 2, act=None)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.body.train(mode and not self.frozen)
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        if torch.jit.is_tracing() or not images.is_cpu:
            features = self.body(images)
        else:  # One image's attention fits a CPU's cache.
            features = torch.cat([self._features(image[None]) for image in images])
        x = self.project(self.dropout(features))
        for conv in self.context:
            x = x + conv(x)
        fine = self.detail(images)
        return [fine, (self.detail_down(fine) + self.up(x)).relu(), x, self.down(x)]

    def _features(self, image: Tensor) -> Tensor:
        if not (self.frozen and self.training and self.cache.room):
            return self.body(image)
        key = hashlib.sha1(image.permute(0, 2, 3, 1).contiguous().numpy().data, usedforsecurity=False).digest()
        if (features := self.cache.get(key)) is None:
            features = self.body(image)
            if (len(self.cache) + 1) * features.nbytes <= self.cache.room:
                self.cache[key] = features
        return features


class _Cache(dict[bytes, Tensor]):
    """Features by the digest of their image, up to `room` bytes. A copy of the model starts with none."""

    def __init__(self, room: float) -> None:
        self.room = room

    def __deepcopy__(self, memo: Any) -> "_Cache":
        return _Cache(self.room)


class _Transformer(nn.Module):
    """Gives the normalised tokens of the last block and of the block three quarters of the way up, as one map."""

    def __init__(self, model_name: str, pretrained: bool | str) -> None:
        import timm

        super().__init__()
        if not (timm.is_model(str(model_name).partition(".")[0]) and "patch14_dinov2" in model_name):
            names = ", ".join(timm.list_models("*patch14_dinov2"))
            raise CrayfishError(f"DINOv2Backbone takes one of {names}, not {model_name!r}")
        self.model_name, self.pretrained = model_name, pretrained
        # Random starting values take a second to draw, and published weights replace them.
        self.vit: Any = timm.create_model(model_name, weight_init="skip" if pretrained else "")
        if pretrained:  # timm then leaves these as raw memory, and the model is tried out before its weights load.
            for name in ("cls_token", "pos_embed"):
                nn.init.zeros_(self.vit.get_parameter(name))

    def load_pretrained(self) -> None:
        if self.pretrained:
            path = download(self.model_name) if self.pretrained is True else Path(self.pretrained).expanduser()
            self.vit.load_state_dict(read_weights(self.model_name, path))

    def forward(self, images: Tensor) -> Tensor:
        vit, patch = self.vit, self.vit.patch_embed.patch_size[0]
        patches = vit.patch_embed.proj(functional.interpolate(images, scale_factor=patch / _STRIDE, mode="bilinear"))
        batch, channels, rows, columns = patches.shape
        learnt = vit.pos_embed[:, 1:].reshape(1, *vit.patch_embed.grid_size, -1).permute(0, 3, 1, 2)
        places = functional.interpolate(learnt, (rows, columns), mode="bicubic")
        first = (vit.cls_token + vit.pos_embed[:, :1]).expand(batch, -1, -1)
        x = torch.cat([first, (patches + places).flatten(2).transpose(1, 2)], 1)
        # On a CPU in bfloat16, two plain matrix products take half the time of torch's fused attention.
        fused = not (images.is_cpu and patches.dtype == torch.bfloat16)
        taken = []
        for depth, block in enumerate(vit.blocks, 1):
            block.attn.fused_attn = fused
            x = block(x)
            if depth in (len(vit.blocks) * 3 // 4, len(vit.blocks)):
                taken.append(vit.norm(x[:, 1:]).to(patches.dtype))
        return torch.cat(taken, 2).reshape(batch, rows, columns, 2 * channels).permute(0, 3, 1, 2)
