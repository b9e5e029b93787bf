"""The starter's file: a checkpoint in half precision, without the published DINOv2 weights that it rests on."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from crayfish_mm.config import shipped_configs
from crayfish_mm.models.backbones.dinov2 import DINOV2_SMALL
from crayfish_mm.models.backbones.timm_weights import download, read_state

STARTER = "starter"
STARTER_CLASSES = ("abdomen", "cephalothorax", "claw", "walking_leg")

_PUBLISHED = "backbone.body.vit."


def is_starter(model: Path | str) -> bool:
    """A file of the user's with that name comes first."""
    return str(model) == STARTER and not Path(model).is_file()


def starter_file() -> Path:
    return shipped_configs() / "starter" / "starter.ckpt"


def own_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What the file holds of a trained model's weights. BN's variances may be too large for half precision."""
    return {
        name: tensor.to(torch.float16) if tensor.ndim == 4 else tensor
        for name, tensor in weights.items()
        if not name.startswith(_PUBLISHED)
    }


def with_published_weights(own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    published = read_state(DINOV2_SMALL, download(DINOV2_SMALL, otherwise=""))
    weights = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in own.items()}
    return weights | {_PUBLISHED + name: tensor for name, tensor in published.items()}
