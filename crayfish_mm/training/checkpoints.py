"""Checkpoints: tensors under `state_dict` and plain values under `crayfish`, written atomically, never unpickled."""

import io
import os
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import explaining_full_disk, replacing
from crayfish_mm.config import parse
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.models.detectors.base import Detector, build_network
from crayfish_mm.training.custom_imports import CustomImports
from crayfish_mm.training.run_paths import remember_paths, with_paths
from crayfish_mm.training.starter import is_starter, starter_file, with_published_weights

if TYPE_CHECKING:
    from crayfish_mm.training.settings import Settings


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    card: ModelCard
    weights: Mapping[str, Tensor]

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        """`path` may also be the name `starter`."""
        contents = read_contents(starter_file() if is_starter(path) else path)
        weights = with_published_weights(contents["state_dict"]) if is_starter(path) else contents["state_dict"]
        return cls(path, _card_in(contents, path), weights)

    def contents(self) -> dict[str, Any]:
        return {"crayfish": self.card.to_dict(), "state_dict": {k: v.cpu() for k, v in self.weights.items()}}

    def write(self) -> None:
        remember_paths(self.card)
        write_contents(self.path, self.contents())

    def settings(self) -> "Settings":
        """Its run's settings, with the user's own components imported if they are trusted."""
        from crayfish_mm.training.settings import Settings  # It imports every reader, which a prediction does not need.

        settings = Settings.of(self.card.config)
        settings.custom_imports.load_trusted(self.path)
        return settings

    def detector(self) -> Detector:
        """The trained network. It reads only what it needs of the config, which a later release may have extended."""
        parse(CustomImports, self.card.config.get("custom_imports", {})).load_trusted(self.path)
        detector = build_network(self.card.config["model"], len(self.card.classes))
        try:
            detector.load_state_dict(self.weights)
        except RuntimeError as error:
            detail = str(error).splitlines()[1].strip()[:160]
            raise CrayfishError(f"{self.path}: its weights do not fit the config's model ({detail})") from error
        if detector.decoder_kind != self.card.decoder:
            raise CrayfishError(
                f"{self.path}: its card names the decoder {self.card.decoder!r}, but the config's model needs "
                f"{detector.decoder_kind!r}"
            )
        return detector.eval()

    def load_into(self, detector: Detector, classes: list[str]) -> str:
        """Start `detector` from every tensor that fits, matching classes by name. Returns a line saying what loaded."""
        own = detector.state_dict()
        stored = {name: tensor for name, tensor in self.weights.items() if name in own}
        old, shared = self.card.classes, [name for name in classes if name in self.card.classes]
        # The tensors with a row per class are those that grow by one with a class. Any background row comes last.
        grown = build_network(self.settings().model, len(old) + 1).state_dict()
        for name, tensor in stored.items():
            per_class = tensor.ndim and name in grown and grown[name].shape == (len(tensor) + 1, *own[name].shape[1:])
            if per_class and len(own[name]) - len(classes) == len(tensor) - len(old):
                stored[name] = own[name].clone()
                stored[name][[classes.index(each) for each in shared]] = tensor[[old.index(each) for each in shared]]
                stored[name][len(classes) :] = tensor[len(old) :]
        fitting = {name: tensor for name, tensor in stored.items() if tensor.shape == own[name].shape}
        share = sum(tensor.numel() for tensor in fitting.values()) / sum(tensor.numel() for tensor in own.values())
        if share < 0.25:
            raise CrayfishError(
                f"{self.path} is another kind of model: it fits only {share:.0%} of the config's weights"
            )
        detector.load_state_dict(fitting, strict=False)
        new = ", ".join(name for name in classes if name not in shared) or "none"
        return f"Loaded {share:.0%} of the weights from {self.path}; new classes: {new}"


def read_card(path: Path) -> ModelCard:
    """A checkpoint's card, without reading its weights."""
    return _card_in(read_contents(path, "meta"), path)


def _card_in(contents: Mapping[str, Any], path: Path) -> ModelCard:
    return with_paths(ModelCard.from_dict(contents["crayfish"], path, contents["state_dict"].keys()), path)


def holds_checkpoint(folder: Path) -> bool:
    return (folder / "last.ckpt").exists() or (folder / "best.ckpt").exists()


def read_contents(path: Path, device: str = "cpu") -> dict[str, Any]:
    if not path.is_file():
        hint = f"; did you mean {path / 'best.ckpt'}?" if (path / "best.ckpt").is_file() else ""
        raise CrayfishError(f"{path}: no such checkpoint file{hint}")
    try:
        contents = torch.load(path, map_location=device, weights_only=True)
    except pickle.UnpicklingError as error:
        raise CrayfishError(
            f"{path}: not a crayfish_mm checkpoint (it holds more than tensors and plain values, so it was not opened)"
        ) from error
    except Exception as error:  # What torch raises depends on the bytes it trips over.
        raise CrayfishError(f"{path}: not a crayfish_mm checkpoint, or a damaged one") from error
    if not isinstance(contents, dict) or not {"crayfish", "state_dict"} <= contents.keys():
        raise CrayfishError(f"{path}: a PyTorch file, but not a crayfish_mm checkpoint (it has no config or classes)")
    return contents


def write_contents(path: Path, contents: Mapping[str, Any]) -> None:
    torch.save(contents, saved := io.BytesIO())  # Writing to the file itself, torch would hide why a write failed.
    with explaining_full_disk(path), replacing(path) as partial, partial.open("wb") as file:
        file.write(saved.getbuffer())
        file.flush()
        os.fsync(file.fileno())
