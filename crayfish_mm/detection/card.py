"""What a model file says about itself."""

import hashlib
import json
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, get_args

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.detection.decoders import DecoderKind
from crayfish_mm.detection.privacy import separate_private
from crayfish_mm.detection.resize import Resize

FORMAT_VERSION = 2

LEARNT_BEFORE = "learnt_before"
"""Beside the splits in `ModelCard.images`: what the weights had learnt before this run fine-tuned them."""


class Fingerprint(NamedTuple):
    """Recognises an image of a run, without showing its name or its picture.

    Attributes:
        path: A digest of its path inside the data's folder.
        name: A digest of its file name.
        size: The file's size in bytes.
        look: A summary of its light and dark areas, which saving or resizing leaves alone. Version 1 had none.
        labels: A digest of its labels. Version 1 had none.
    """

    path: str
    name: str
    size: int
    look: str = ""
    labels: str = ""

    @classmethod
    def of_file(cls, path: str, size: int) -> "Fingerprint":
        return cls(digest(path), digest(PurePosixPath(path).name), size)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


@dataclass(frozen=True)
class ModelCard:
    """Plain values only. Normalisation is part of the network, which takes RGB values from 0 to 255.

    Attributes:
        nms_iou: None for a model that needs no NMS.
        threshold: The score with the best F1 on the validation images.
        config: The resolved config of the run. Its paths are left out of the model file.
        images: Each split's images, so that the model is never scored on what it learnt.
        export: Empty in a checkpoint. Whether it is `int8` and may run in `bf16`, and its `complexity`.
        sex_threshold: The score from which a gonad counts as evidence, if one was chosen on the validation images.
        decoder: How the network's outputs are turned into instances.
        run_id: The machine that made the model keeps the config's paths under this name.
        sizes: For each class, the diagonals of its small, usual and large boxes in training, in input pixels.
            Version 0.2.0 did not record them.
    """

    classes: list[str]
    img_size: int
    resize: Resize
    nms_iou: float | None
    threshold: float
    config: dict[str, Any]
    images: dict[str, list[Fingerprint]]
    export: dict[str, Any] = field(default_factory=dict)
    sex_threshold: float | None = None
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    sizes: dict[str, list[float]] = field(default_factory=dict)
    decoder: DecoderKind = field(kw_only=True)

    @property
    def crop_size(self) -> int:
        """The side of what it saw at once in training."""
        crop_size = self.config.get("data", {}).get("crop_size")
        return min(crop_size, self.img_size) if isinstance(crop_size, int) else self.img_size

    def at_size(self, img_size: int) -> "ModelCard":
        """For another input size. A smaller one is chosen for speed, so the zoom must not undo it."""
        share = min(img_size / self.img_size, 1)
        sizes = {name: [round(share * size, 1) for size in each] for name, each in self.sizes.items()}
        return replace(self, img_size=img_size, sizes=sizes)

    @property
    def has_masks(self) -> bool:
        return self.decoder != "boxes"

    @property
    def sexing(self) -> dict[str, Any]:
        """The settings of its `SexRule`: the config's, over the threshold that was chosen on the validation images."""
        chosen = {"gonad_score": self.sex_threshold, "add_scores": self.nms_iou is None}
        return ({} if self.sex_threshold is None else chosen) | self.config.get("sexing", {})

    def to_dict(self) -> dict[str, Any]:
        """As it is stored: safe to share."""
        return {
            "format_version": FORMAT_VERSION,
            **{each.name: getattr(self, each.name) for each in fields(self)},
            "config": separate_private(self.config)[0],
            "images": {split: [list(each) for each in images] for split, images in self.images.items()},
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], origin: Path, tensor_names: Collection[str] = ()) -> "ModelCard":
        """Fields that a later release has added are skipped. A change that we must understand raises the version.

        Args:
            tensor_names: The names of a checkpoint's weights or of an export's outputs. They show the decoder of a
                card that does not state it.
        """
        values = dict(stored)
        version = values.pop("format_version", None)
        if version == 1:
            values = _from_version_1(values)
        elif version != FORMAT_VERSION:
            raise CrayfishError(
                f"{origin}: format version {version}, but this release reads versions up to {FORMAT_VERSION}; "
                "upgrade crayfish_mm"
            )
        if values.setdefault("decoder", _decoder_shown_by(tensor_names)) not in get_args(DecoderKind):
            raise CrayfishError(f"{origin}: this release has no decoder {values['decoder']!r}; upgrade crayfish_mm")
        length = len(Fingerprint._fields)
        values["images"] = {
            split: [Fingerprint(*each[:length]) for each in images] for split, images in values["images"].items()
        }
        return cls(**{each.name: values[each.name] for each in fields(cls) if each.name in values})


def _decoder_shown_by(names: Collection[str]) -> DecoderKind:
    """Version 1 did not state the decoder."""
    if any(name == "filters" or name.startswith("mask_head.filters.") for name in names):
        return "filters"
    if any(name == "prototypes" or name.startswith("mask_head.") for name in names):
        return "prototypes"
    return "crops" if any(name.startswith("heads.") and "mask_head." in name for name in names) else "boxes"


def _from_version_1(values: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had `split`, with each image's path and size, and its config held paths."""
    split = values.pop("split")
    images = {name: [Fingerprint.of_file(*each) for each in sizes.items()] for name, sizes in split.items()}
    return values | {"images": images, "run_id": digest(json.dumps([values["config"], split], default=str))}
