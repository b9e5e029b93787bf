"""The weights that `load_from` names, which a run starts from."""

from dataclasses import replace
from pathlib import Path
from typing import Protocol

from crayfish_mm.detection.card import ModelCard
from crayfish_mm.models.detectors.base import Detector
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.training.downloads import is_address
from crayfish_mm.training.mmdet_weights import MMDetWeights
from crayfish_mm.training.provenance import with_looks


class StartingWeights(Protocol):
    @property
    def card(self) -> ModelCard | None:
        """Says which images the weights were trained on. It is None for weights that were trained elsewhere."""

    def load_into(self, detector: Detector, classes: list[str]) -> str:
        """Copy every tensor that fits into `detector`, and return a line that tells the user what was loaded."""


def read_starting_weights(load_from: str | None) -> StartingWeights | None:
    """Pick the reader for this kind of file."""
    if not load_from:
        return None
    path = Path(load_from)
    if is_address(load_from) or path.suffix == ".pth":
        return MMDetWeights.read(load_from)
    checkpoint = Checkpoint.read(path)
    return replace(checkpoint, card=with_looks(checkpoint.card))  # So that its images are recognised by content.
