"""Published weights: from the user's own folder, from the Hugging Face cache, or else from the hub."""

import os
from pathlib import Path

from crayfish_mm.common.errors import CrayfishError


def hub_file(repository: str, name: str, otherwise: str = "") -> Path:
    """A machine without internet finds `owner/model`'s files in the folder `$CRAYFISH_WEIGHTS/model`.

    Args:
        otherwise: What else a user can do if the file cannot be had.
    """
    import huggingface_hub as hub

    model = repository.rpartition("/")[2]
    if (folder := os.environ.get("CRAYFISH_WEIGHTS")) and (own := Path(folder, model, name)).is_file():
        return own
    if isinstance(cached := hub.try_to_load_from_cache(repository, name), str):
        return Path(cached)
    url = hub.hf_hub_url(repository, name)
    try:
        # One short attempt. Without a network, the download itself retries for minutes.
        hub.get_hf_file_metadata(url, timeout=30)
        return Path(hub.hf_hub_download(repository, name))
    except Exception as error:  # The hub's HTTP client, and so its errors, differ between its versions.
        raise CrayfishError(
            f"cannot download the weights of {model} ({shortened(error)}). Fetch {url} on another machine, save it as "
            f"FOLDER/{model}/{name}, and set CRAYFISH_WEIGHTS=FOLDER" + (otherwise and f". Or {otherwise}")
        ) from error


def shortened(error: Exception) -> str:
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= 200 else f"{text[:200]}..."
