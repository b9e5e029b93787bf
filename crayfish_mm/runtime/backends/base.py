"""What the back ends for exported models share.

An export's graph takes `images`, (batch, height, width, 3) uint8 RGB, and gives `postprocess.Outputs` for each.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import Pixels
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.detection.postprocess import Outputs

FORMATS = {".onnx": "onnx", ".xml": "openvino"}
CARD_KEY = "crayfish"


def is_export(path: Path) -> bool:
    return path.suffix.lower() in FORMATS


def keep_offline() -> None:
    """Call before importing OpenVINO, NNCF or ONNX Runtime, each of which otherwise reports its use to its maker."""
    os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")


class ExportedNetwork:
    """`files` are all that must be copied to move the model. `cache` is where to keep it compiled, if anywhere."""

    card: ModelCard
    description: str
    files: list[Path]
    cache: Path | None = None
    device: Any = "cpu"

    def __call__(self, pixels: Pixels) -> Outputs:
        raise NotImplementedError

    def batch(self, inputs: Sequence[Pixels]) -> list[Outputs]:
        """One at a time, which on a CPU is quickest."""
        return [self(pixels) for pixels in inputs]


def read_card(text: str | None, origin: Path, output_names: Sequence[str]) -> ModelCard:
    try:
        return ModelCard.from_dict(json.loads(text or ""), origin, output_names)
    except (ValueError, TypeError) as error:
        raise CrayfishError(f"{origin}: not written by `crayfish export` (it has no config or classes)") from error
