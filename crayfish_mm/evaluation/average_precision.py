"""COCO average precision and recall, by torchmetrics."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torchmetrics.detection import MeanAveragePrecision

from crayfish_mm.evaluation.objects import Kind, Objects

RECALLS = np.linspace(0, 1, 101)
IOUS = np.linspace(0.5, 0.95, 10)


SIZES = ("s", "m", "l")
"""COCO's sizes: an area under 32 x 32 pixels, up to 96 x 96, and over that."""


class RleMeanAveragePrecision(MeanAveragePrecision):
    """Takes masks as RLE, where `update` wants a dense stack of them.

    This alone touches torchmetrics' private state. A test compares that state with what `update` leaves.
    """

    def add(self, found: Objects, truth: Objects) -> None:
        for side, objects in (("detection", found), ("groundtruth", truth)):
            getattr(self, f"{side}_box").append(torch.from_numpy(objects.xywh))
            getattr(self, f"{side}_labels").append(torch.from_numpy(objects.class_ids))
            if "segm" in self.iou_type:
                rles = tuple((tuple(rle["size"]), rle["counts"].encode()) for rle in objects.rles if rle)
                getattr(self, f"{side}_mask").append(rles)
        self.detection_scores.append(torch.from_numpy(found.scores))
        self.groundtruth_crowds.append(torch.from_numpy(truth.crowd).long())
        self.groundtruth_area.append(torch.zeros(len(truth)) if truth.areas is None else torch.tensor(truth.areas))
        self._update_count += 1


@dataclass(frozen=True)
class ClassCurves:
    """COCO's tables for one class. A size of which the class has no label is filled with -1.

    Attributes:
        precision: (10 IoU thresholds, 101 recalls, 4): for all sizes, and then for each of `SIZES`.
        recall: (10 IoU thresholds, those 4, 3): with 1, 10 and all the detections of each image.
    """

    precision: NDArray[np.float64]
    recall: NDArray[np.float64]

    @property
    def at_50(self) -> NDArray[np.float64]:
        """The precision at IoU 0.5, for each of the `RECALLS`."""
        return self.precision[0, :, 0]

    def averages(self) -> dict[str, float | None]:
        """COCO's twelve figures, each None if there is nothing to find."""
        tables = {"mAP": self.precision[..., 0], "mAP_50": self.at_50, "mAP_75": self.precision[5, :, 0]}
        tables |= {f"mAP_{size}": self.precision[..., index] for index, size in enumerate(SIZES, 1)}
        tables |= {"AR": self.recall[:, 0, 2], "AR_1": self.recall[:, 0, 0], "AR_10": self.recall[:, 0, 1]}
        tables |= {f"AR_{size}": self.recall[:, index, 2] for index, size in enumerate(SIZES, 1)}
        return {name: float(table.mean()) if table.min() >= 0 else None for name, table in tables.items()}


def class_curves(
    found: Sequence[Objects], truths: Sequence[Objects], kinds: Sequence[Kind], max_det: int
) -> dict[Kind, dict[int, ClassCurves]]:
    """By kind, and by each class that has labels."""
    metric = RleMeanAveragePrecision(
        iou_type=tuple(kinds),
        # torchmetrics' own thresholds are rounded to float32, which moves ties.
        iou_thresholds=IOUS.tolist(),
        rec_thresholds=RECALLS.tolist(),
        max_detection_thresholds=[1, 10, max_det],
        extended_summary=True,
        backend="faster_coco_eval",
        sync_on_compute=False,
    )
    for pair in zip(found, truths, strict=True):
        metric.add(*pair)
    summary = metric.compute()
    curves = {}
    for kind in kinds:
        prefix = f"{kind}_" if len(kinds) > 1 else ""
        precision, recall = (summary[prefix + name].numpy() for name in ("precision", "recall"))
        labels = enumerate(summary["classes"].reshape(-1).tolist())
        by_class = {label: ClassCurves(precision[:, :, i, :, -1], recall[:, i]) for i, label in labels}
        curves[kind] = {label: each for label, each in by_class.items() if each.at_50.min() >= 0}
    return curves
