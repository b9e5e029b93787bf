"""The one record type that every label format is read into. Coordinates are pixels of the upright original."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from crayfish_mm.runtime.images import ImageSource
from crayfish_mm.runtime.shapes import Piece

SPLITS = ("train", "val", "test")


@dataclass(frozen=True, eq=False)
class Instance:
    """One labelled object, inside its image and with some area.

    Attributes:
        label: A name from `Dataset.classes`. Only an ignored region that holds for every class has None.
        box: x1, y1, x2, y2, tight around `pieces`.
        pieces: Never empty: a label that is only a box has that rectangle, and `outlined` false.
        crowd: A region that is not trained on, and where detections are neither right nor wrong.
        group: The labelling tool's `group_id`.
    """

    label: str | None
    box: tuple[float, float, float, float]
    pieces: Sequence[Piece]
    outlined: bool = True
    crowd: bool = False
    group: int | None = None


@dataclass(frozen=True, eq=False)
class Record:
    """One labelled image.

    Attributes:
        name: Unique in its data set, and the same wherever the folder is moved: a relative path with slashes.
        split: One of `SPLITS`, or None while the image belongs to none.
    """

    name: str
    source: ImageSource
    width: int
    height: int
    instances: Sequence[Instance]
    split: str | None = None


@dataclass(frozen=True)
class Dataset:
    root: Path
    classes: Sequence[str]
    records: Sequence[Record]

    def subset(self, split: str) -> list[Record]:
        return [record for record in self.records if record.split == split]
