"""Finding the weights that an MMDetection config names by an address, such as `torchvision://resnet50`."""

import os
import shutil
from contextlib import suppress
from http.client import HTTPException, IncompleteRead
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit
from urllib.request import urlopen

import timm
import torch
from mmengine.runner import checkpoint as addresses

from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.common.files import replacing
from crayfish_mm.common.processes import say
from crayfish_mm.models.backbones import timm_weights

_TIMEOUT_SECONDS = 20


def is_address(source: object) -> bool:
    return isinstance(source, str) and "://" in source


def local_file(source: str, otherwise: str) -> Path:
    """The file that `source` names. Downloads are kept in torch's cache, where MMDetection keeps them too.

    Args:
        otherwise: What else the user can do if there is no network.
    """
    if not is_address(source):
        return Path(source).expanduser()
    url = _url_of(source)
    cached = Path(torch.hub.get_dir(), "checkpoints", PurePosixPath(urlsplit(url).path).name)
    if cached.is_file():
        return cached
    scheme, _, name = source.partition("://")
    # timm publishes the same ResNets on the Hugging Face hub, which more clusters can reach or have a mirror of.
    if scheme == "torchvision" and name.startswith("res") and f"{name}.tv_in1k" in timm.list_pretrained():
        with suppress(CrayfishError):
            return timm_weights.download(f"{name}.tv_in1k")
    try:
        if os.environ.get("HF_HUB_OFFLINE", "0").lower() in ("1", "true", "yes", "on"):
            raise OSError("HF_HUB_OFFLINE is set")
        _download(url, cached)
    except (OSError, HTTPException, ValueError) as error:
        raise CrayfishError(
            f"cannot download {source} ({error}). Fetch {url} on another machine and save it as {cached}, "
            f"or {otherwise}"
        ) from error
    return cached


def _url_of(source: str) -> str:
    scheme, _, name = source.partition("://")
    if scheme in ("http", "https"):
        return source
    tables = {
        "torchvision": addresses.get_torchvision_models,
        "open-mmlab": addresses.get_external_models,
        "openmmlab": addresses.get_external_models,
        "mmcls": addresses.get_mmcls_models,
    }
    if scheme not in tables:
        raise CrayfishError(f"{source}: weights cannot be fetched from {scheme}://. Download them, and give the path")
    urls = tables[scheme]()
    # torchvision's names may be written as ResNet50_Weights.IMAGENET1K_V2.
    if (name := name.lower().replace("_weights", "") if scheme == "torchvision" else name) not in urls:
        hint = suggest(name, urls)
        raise CrayfishError(f"{source}: no such weights." + (f" {hint}" if hint.startswith("Did") else ""))
    return urls[name]


def _download(url: str, target: Path) -> None:
    with urlopen(url, timeout=_TIMEOUT_SECONDS) as response, replacing(target) as partial, partial.open("wb") as file:
        say(f"Downloading {target.name} to {target.parent}")
        shutil.copyfileobj(response, file)
        if missing := response.length:  # A connection that breaks off looks like the end of the file.
            raise IncompleteRead(b"", missing)
