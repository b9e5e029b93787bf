"""The limits on the number of instances that are built into a model, and which only its config can raise."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from crayfish_mm.detection.card import ModelCard
from crayfish_mm.detection.postprocess import Outputs

# A limit on candidates loses objects before it is full, since one object takes several. These are the shares of such
# limits that the confident detections may fill: a DETR's queries, and MMDetection's points or proposals before NMS.
_SAFE_SHARES = {"queries": 0.5, "num_queries": 0.5, "nms_pre": 0.1}


def limit_reached(card: ModelCard, outputs: Outputs, conf: float) -> str | None:
    """Name the limit that one picture's outputs have reached in any tile, or None."""
    for path, limit in _limits(card.config.get("model", {}), "model"):
        share = _SAFE_SHARES.get(path.rpartition(".")[2])
        passing = outputs["scores"].max(axis=1) >= (card.threshold if share else conf)
        used = np.bincount(outputs["tiles"][passing], minlength=1).max() if "tiles" in outputs else passing.sum()
        if used >= limit * (share or 1):
            return (
                f"there are too many instances for a model with {path}={limit}, so some may have been left out; "
                "photograph fewer animals at once, or train with a higher value"
            )
    return None


def _limits(node: Mapping[str, Any], path: str) -> Iterator[tuple[str, int]]:
    for key, value in node.items():
        if isinstance(value, Mapping) and key != "train_cfg":
            yield from _limits(value, f"{path}.{key}")
        elif key in (*_SAFE_SHARES, "max_per_img") and isinstance(value, int) and value > 0:
            yield f"{path}.{key}", value
