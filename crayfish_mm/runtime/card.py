"""What a model file says about itself."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from crayfish_mm.errors import CrayfishError
from crayfish_mm.runtime.preprocess import Resize
from crayfish_mm.runtime.sexing import SexRule

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ModelCard:
    """Plain values only. Normalisation is part of the network, which takes RGB values from 0 to 255.

    Attributes:
        nms_iou: None for a model that needs no NMS.
        threshold: The score with the best F1 on the validation images.
        config: The resolved config of the run.
        split: Each split's images, as name and size in bytes, so that the model is never scored on what it learnt.
        export: Empty in a checkpoint. Whether it is `int8` and may run in `bf16`, and its `complexity`.
        sex_threshold: The score from which a gonad counts as evidence, if one was chosen on the validation images.
    """

    classes: list[str]
    img_size: int
    resize: Resize
    nms_iou: float | None
    threshold: float
    config: dict[str, Any]
    split: dict[str, dict[str, int]]
    export: dict[str, Any] = field(default_factory=dict)
    sex_threshold: float | None = None

    @property
    def sex_rule(self) -> SexRule | None:
        return SexRule.for_model(self.classes, self.threshold, self.config.get("sexing", {}))

    def to_dict(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], origin: Path) -> "ModelCard":
        values = dict(stored)
        if (version := values.pop("format_version", None)) != FORMAT_VERSION:
            raise CrayfishError(
                f"{origin}: format version {version}, but this release reads version {FORMAT_VERSION}; "
                "upgrade crayfish_mm"
            )
        return cls(**values)
