"""The objects that a model found in one image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from crayfish_mm.detection.masks import CellMask
from crayfish_mm.detection.shapes import Piece, Ring, Rle

ROW_COLUMNS = ("label", "score", "x1", "y1", "x2", "y2", "mask_area")


@dataclass(frozen=True)
class Instances:
    """Instances by falling score, in pixels of the upright original.

    Attributes:
        boxes: (n, 4) x1, y1, x2, y2.
        masks: None from a model that finds boxes only.
        truncation: Why instances may have been left out, and what to do about it. None if no limit was reached.
    """

    width: int
    height: int
    classes: Sequence[str]
    boxes: NDArray[np.float32]
    scores: NDArray[np.float32]
    class_ids: NDArray[np.int64]
    masks: Sequence[CellMask] | None
    truncation: str | None = None

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def truncated(self) -> bool:
        """Whether a limit on the number of instances was reached, so that the picture may hold more."""
        return self.truncation is not None

    def select(self, places: NDArray[np.intp]) -> Self:
        """A copy with only these instances."""
        masks = None if self.masks is None else [self.masks[place] for place in places]
        return replace(
            self, boxes=self.boxes[places], scores=self.scores[places], class_ids=self.class_ids[places], masks=masks
        )

    @property
    def labels(self) -> list[str]:
        return [self.classes[index] for index in self.class_ids]

    @cached_property
    def rles(self) -> list[Rle | None]:
        """Each mask at the original size, as COCO RLE; None where the model has no masks."""
        return [None] * len(self) if self.masks is None else [mask.rle() for mask in self.masks]

    @cached_property
    def pieces(self) -> list[list[Piece]]:
        """Each mask's connected regions, each an outer ring and then its holes."""
        return [[] for _ in self.scores] if self.masks is None else [mask.pieces() for mask in self.masks]

    @property
    def polygons(self) -> list[list[Ring]]:
        """Each mask's (n, 2) rings, holes included: a point is inside when an odd number of them surround it."""
        return [[ring for piece in pieces for ring in piece] for pieces in self.pieces]

    def rows(self) -> list[tuple[Any, ...]]:
        """The `ROW_COLUMNS` of each instance, rounded for files. The area is in pixels, and None without masks."""
        areas = [rle and int(coco_mask.area(rle)) for rle in self.rles]
        return [
            (label, round(score, 6), *(round(edge, 2) for edge in box), area)
            for label, score, box, area in zip(
                self.labels, self.scores.tolist(), self.boxes.tolist(), areas, strict=True
            )
        ]
