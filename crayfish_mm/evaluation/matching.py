"""Right and wrong answers at IoU 0.5: precision, recall and F1 at any score, and the confusion matrix."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from crayfish_mm.evaluation.objects import Kind, Objects

_IOU = 0.5
WRONG, IGNORED = -1, -2
_THRESHOLDS = np.arange(5, 1000, 5) / 1000


def match(iou: NDArray[np.float64], crowd: NDArray[np.bool_], least: float = _IOU) -> NDArray[np.intp]:
    """Match predictions to true objects.

    COCO's rule: by falling score, each prediction takes the free object that it overlaps most, the last of equals.

    Returns each prediction's object, or `WRONG`, or `IGNORED` where it lies in a crowd.
    """
    matches = np.where((iou[:, crowd] >= least).any(axis=1), IGNORED, WRONG)
    free = ~crowd
    for row in np.flatnonzero((iou >= least).any(axis=1)):
        best = len(free) - 1 - (iou[row] * free)[::-1].argmax()
        if free[best] and iou[row, best] >= least:
            matches[row], free[best] = best, False
    return matches


def mistakes(found: Objects, truth: Objects, kind: Kind) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which of one image's true objects are missed, and which of its predictions are false alarms."""
    matches = match(found.iou_in_class(truth, kind), truth.crowd)
    return ~truth.crowd & ~np.isin(np.arange(len(truth)), matches), matches == WRONG


class Matches:
    """Every prediction matched once, so that any threshold can be read off."""

    def __init__(self, found: Sequence[Objects], truths: Sequence[Objects], kind: Kind, num_classes: int) -> None:
        self._images = []
        for guess, truth in zip(found, truths, strict=True):
            iou = guess.iou(truth, kind)
            matches = match(iou * (guess.class_ids[:, None] == truth.class_ids), truth.crowd)
            self._images.append((guess, truth, iou, matches))
        self.instances = np.bincount(np.concatenate([t.class_ids[~t.crowd] for t in truths]), minlength=num_classes)
        scores, class_ids = np.concatenate([f.scores for f in found]), np.concatenate([f.class_ids for f in found])
        matched = np.concatenate([matches for *_, matches in self._images])
        self._right = [np.sort(scores[(class_ids == label) & (matched >= 0)]) for label in range(num_classes)]
        self._wrong = [np.sort(scores[(class_ids == label) & (matched == WRONG)]) for label in range(num_classes)]

    def rates(self, thresholds: float | NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
        """Precision, recall and F1, each (classes, *thresholds' shape). Each is 0 where it would divide by 0."""
        right, wrong = (
            np.array([len(scores) - np.searchsorted(scores, np.asarray(thresholds, scores.dtype)) for scores in side]).T
            for side in (self._right, self._wrong)
        )
        return {
            "precision": (right / np.maximum(right + wrong, 1)).T,
            "recall": (right / np.maximum(self.instances, 1)).T,
            "f1": (2 * right / np.maximum(right + wrong + self.instances, 1)).T,
        }

    def best_threshold(self) -> float | None:
        """The middle one of the scores that give the best mean F1, or None when nothing was found at any."""
        f1 = self.rates(_THRESHOLDS)["f1"].sum(axis=0)
        best = _THRESHOLDS[f1 == f1.max()]
        return float(best[len(best) // 2]) if f1.max() > 0 else None

    def confusion(self, threshold: float) -> NDArray[np.int64]:
        """Rows are true classes and columns predicted ones. The last row counts false alarms, the last column misses.

        The diagonal is what `rates` counts as right. Only what is left over can pair up across classes.
        """
        none = len(self.instances)
        matrix = np.zeros((none + 1, none + 1), np.int64)
        for guess, truth, iou, all_matches in self._images:
            kept = (guess.scores >= threshold) & (all_matches != IGNORED)
            matches = all_matches[kept]
            missed = ~truth.crowd
            missed[matches[matches >= 0]] = False
            wrong = matches == WRONG
            matches[wrong] = match(iou[kept][wrong] * missed, np.zeros_like(missed))
            missed[matches[matches >= 0]] = False
            np.add.at(matrix, (np.append(truth.class_ids, none)[matches], guess.class_ids[kept]), 1)
            np.add.at(matrix[:, none], truth.class_ids[missed], 1)
        return matrix
