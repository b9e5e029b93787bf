"""COCO average precision, by torchmetrics."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torchmetrics.detection import MeanAveragePrecision

from crayfish_mm.evaluation.objects import Kind, Objects

RECALLS = np.linspace(0, 1, 101)
IOUS = np.linspace(0.5, 0.95, 10)


class _RleMeanAveragePrecision(MeanAveragePrecision):
    """Takes masks as RLE, where `update` wants a dense stack of them."""

    def add(self, found: Objects, truth: Objects) -> None:
        for side, objects in (("detection", found), ("groundtruth", truth)):
            getattr(self, f"{side}_box").append(torch.from_numpy(objects.xywh))
            getattr(self, f"{side}_labels").append(torch.from_numpy(objects.class_ids))
            if "segm" in self.iou_type:
                rles = tuple((tuple(rle["size"]), rle["counts"].encode()) for rle in objects.rles if rle)
                getattr(self, f"{side}_mask").append(rles)
        self.detection_scores.append(torch.from_numpy(found.scores))
        self.groundtruth_crowds.append(torch.from_numpy(truth.crowd).long())
        self.groundtruth_area.append(torch.zeros(len(truth)))
        self._update_count += 1


def precision_curves(
    found: Sequence[Objects], truths: Sequence[Objects], kinds: Sequence[Kind], max_det: int
) -> dict[Kind, dict[int, NDArray[np.float64]]]:
    """For each class with labels, the (10 IoU thresholds, 101 recalls) interpolated precision, whose mean is its AP."""
    metric = _RleMeanAveragePrecision(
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
        precision = summary[f"{kind}_precision" if len(kinds) > 1 else "precision"].numpy()
        # All areas and the largest cap; a class with nothing to find is filled with -1.
        by_class = {int(label): precision[:, :, i, 0, -1] for i, label in enumerate(summary["classes"].reshape(-1))}
        curves[kind] = {label: curve for label, curve in by_class.items() if curve.min() >= 0}
    return curves
