"""One image's true or predicted objects, in the small form that scoring needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from crayfish_mm.data.records import Record
from crayfish_mm.detection.boxes import box_areas
from crayfish_mm.detection.instances import Instances
from crayfish_mm.detection.shapes import Rle, pieces_to_rle

Kind = Literal["bbox", "segm"]


@dataclass(frozen=True)
class Objects:
    """`boxes` are xyxy in pixels of the original. Predictions come by falling score; labels all score 1.

    Attributes:
        areas: For labels, what decides whether each is small, medium or large: its outline's area, or else its box's.
    """

    boxes: NDArray[np.floating]
    class_ids: NDArray[np.int64]
    scores: NDArray[np.floating]
    crowd: NDArray[np.bool_]
    rles: Sequence[Rle | None]
    areas: NDArray[np.float64] | None = None

    @classmethod
    def labelled(cls, record: Record, classes: Sequence[str], masks: bool) -> "Objects":
        instances = [instance for instance in record.instances if instance.label is not None]
        boxes = np.array([instance.box for instance in instances], np.float64).reshape(-1, 4)
        rles, areas = [], box_areas(boxes)
        for index, instance in enumerate(instances):
            rle = pieces_to_rle(instance.pieces, record.height, record.width) if masks or instance.outlined else None
            rles.append(rle if masks else None)
            if instance.outlined:
                areas[index] = coco_mask.area(rle)
        return cls(
            boxes,
            np.array([classes.index(instance.label) for instance in instances], np.int64),
            np.ones(len(instances)),
            np.array([instance.crowd for instance in instances], np.bool_),
            rles,
            areas,
        )

    @classmethod
    def predicted(cls, result: Instances) -> "Objects":
        return cls(result.boxes, result.class_ids, result.scores, np.zeros(len(result), np.bool_), result.rles)

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def xywh(self) -> NDArray[np.float64]:
        return np.concatenate([self.boxes[:, :2], self.boxes[:, 2:] - self.boxes[:, :2]], axis=1, dtype=np.float64)

    def select(self, keep: NDArray[np.bool_]) -> "Objects":
        rles = [rle for rle, kept in zip(self.rles, keep, strict=True) if kept]
        areas = None if self.areas is None else self.areas[keep]
        return Objects(self.boxes[keep], self.class_ids[keep], self.scores[keep], self.crowd[keep], rles, areas)

    def outside_ignored(self, record: Record) -> "Objects":
        """Without those that have half their box or more in regions ignored for every class, as VisDrone rules."""
        pieces = [piece for instance in record.instances if instance.label is None for piece in instance.pieces]
        if not pieces or not len(self):
            return self
        ignored = pieces_to_rle(pieces, record.height, record.width)
        boxes = coco_mask.frPyObjects(self.xywh, record.height, record.width)
        return self.select(coco_mask.iou(boxes, [ignored], [True])[:, 0] < 0.5)

    def iou(self, truth: "Objects", kind: Kind) -> NDArray[np.float64]:
        """(these, true objects). Against a crowd it is the share of this object that lies in the crowd."""
        if not len(self) or not len(truth):
            return np.zeros((len(self), len(truth)))
        shapes = (self.xywh, truth.xywh) if kind == "bbox" else (list(self.rles), list(truth.rles))
        return coco_mask.iou(*shapes, truth.crowd.tolist())

    def iou_in_class(self, truth: "Objects", kind: Kind) -> NDArray[np.float64]:
        """`iou`, but 0 between objects of different classes."""
        return self.iou(truth, kind) * (self.class_ids[:, None] == truth.class_ids)
