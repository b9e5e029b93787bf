"""Finding a timm model's weights, and checking that they are that model's."""

import logging
from pathlib import Path
from typing import Any

from torch import Tensor

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.models.hub import hub_file, shortened

_FILE_OR_NONE = "set model.backbone.pretrained to the path of a weights file, or to False to start from random weights"


def download(model_name: str, otherwise: str = _FILE_OR_NONE) -> Path:
    """The published weights. `otherwise` is what else a user can do if they cannot be had."""
    import timm

    published: Any = timm.get_pretrained_cfg(model_name)
    if not published or not published.hf_hub_id:
        raise CrayfishError(f"timm has no weights for {model_name} on the Hugging Face hub; {otherwise}")
    return hub_file(published.hf_hub_id, published.hf_hub_filename or "model.safetensors", otherwise)


def read_state(model_name: str, path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors or PyTorch file, as they are."""
    import timm

    if not path.is_file():
        raise CrayfishError(f"{path}: no such weights file for {model_name}")
    try:
        return timm.models.load_state_dict(str(path), weights_only=True)
    except Exception as error:  # Each reader has errors of its own.
        raise CrayfishError(f"{path}: not a .safetensors file, nor a PyTorch file of tensors alone") from error


def read_weights(model_name: str, path: Path) -> dict[str, Tensor]:
    """The state of the whole classifier, from a safetensors or PyTorch file whose own class layer may be any or none.

    timm passes over missing and surplus tensors when it loads a feature extractor, so ResNet-34's file would "fit"
    ResNet-18. Loading the whole classifier is strict.
    """
    import timm

    state = read_state(model_name, path)
    fresh: Any = timm.create_model(model_name)
    heads = fresh.pretrained_cfg.get("classifier") or ()
    prefixes = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
    state = {key: value for key, value in state.items() if not key.startswith(prefixes)}
    state |= {key: value for key, value in fresh.state_dict().items() if key.startswith(prefixes)}
    try:
        return create_with(model_name, state).state_dict()
    except Exception as error:  # Many models first rename the keys, with code that can raise anything.
        raise CrayfishError(f"{path} does not fit {model_name}: {shortened(error)}") from error


def create_with(model_name: str, state: dict[str, Tensor], **options: Any) -> Any:
    import timm

    # It would warn that a feature extractor has no use for the classifier's last layers.
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
    overlay = {"state_dict": state, "label_offset": 0}
    return timm.create_model(model_name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
