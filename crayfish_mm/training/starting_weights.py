"""The weights that `load_from` names, which a run starts from."""

from dataclasses import replace
from typing import Protocol

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.models.detectors.base import Detector
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.training.downloads import local_file
from crayfish_mm.training.foreign_tensors import read_tensors
from crayfish_mm.training.mmdet_weights import MMDetWeights
from crayfish_mm.training.provenance import with_looks
from crayfish_mm.training.yolo11_weights import YOLO11Weights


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
    path = local_file(load_from, "give the file's path as load_from (--load-from)")
    if path.suffix.lower() == ".safetensors":
        return YOLO11Weights.read(path)
    try:
        checkpoint = Checkpoint.read(path)
    except CrayfishError:
        if path.suffix.lower() != ".pth":
            raise
        return MMDetWeights(path, read_tensors(path))
    return replace(checkpoint, card=with_looks(checkpoint.card))  # So that its images are recognised by content.
