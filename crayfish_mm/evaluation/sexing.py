"""How often the sex given to an animal is right, and how often none is given."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from crayfish_mm.animals.record import Animal
from crayfish_mm.animals.sexing import SexRule, sex_animals
from crayfish_mm.detection.boxes import best_matching, box_iou

type Truth = tuple[ArrayLike, Sequence[str]]
"""One image's (n, 4) xyxy boxes and their class names."""

type Prediction = tuple[ArrayLike, ArrayLike, Sequence[str]]
"""One image's (n, 4) xyxy boxes, scores and class names, low scores included."""

_SEXES = ("female", "male")
_MATCH_IOU = 0.5


def score_sexing(images: Iterable[tuple[Truth, Prediction]], rule: SexRule) -> dict[str, Any]:
    """Score the answers for whole animals. A share is None when it has no animals to count.

    A true animal's sex is that of the true gonad box which `rule` ties to it, or else unknown.

    Returns:
        sex_accuracy: The share of right answers, among animals of known sex that were given one.
        sex_undetermined: The share of animals of known sex that were undetermined or missed.
        sex_animals: The number of true animals.
        sex_spurious: The number of predicted animals that match no true one.
        sex_confusion: Counts by true sex (female, male, unknown), then by answer (female, male, undetermined, missed).
    """
    confusion = {true: dict.fromkeys((*_SEXES, "undetermined", "missed"), 0) for true in (*_SEXES, "unknown")}
    spurious = 0
    for truth, prediction in images:
        truths, predicted = true_animals(truth, rule), sex_animals(*prediction, rule)
        found = match_animals(truths, predicted)
        spurious += len(predicted) - len(found)
        for index, true in enumerate(truths):
            row = confusion[true.sex if true.sex in _SEXES else "unknown"]
            row[str(found[index].sex) if index in found else "missed"] += 1
    known = sum(sum(confusion[true].values()) for true in _SEXES)
    answered = sum(confusion[true][answer] for true in _SEXES for answer in _SEXES)
    return {
        "sex_accuracy": sum(confusion[sex][sex] for sex in _SEXES) / answered if answered else None,
        "sex_undetermined": (known - answered) / known if known else None,
        "sex_animals": known + sum(confusion["unknown"].values()),
        "sex_spurious": spurious,
        "sex_confusion": confusion,
    }


def true_animals(truth: Truth, rule: SexRule) -> list[Animal]:
    """The labelled animals, each with the sex of its labelled gonad. Boxes that overlap stay separate animals."""
    boxes, labels = truth
    return sex_animals(boxes, np.ones(len(labels)), labels, replace(rule, duplicate_iou=1.0))


def match_animals(truths: Sequence[Animal], predicted: Sequence[Animal]) -> dict[int, Animal]:
    """Predictions by the index of their true animal. Boxes alone decide, whatever the sexes."""
    if not truths or not predicted:
        return {}
    iou = box_iou(np.array([animal.box for animal in predicted]), np.array([animal.box for animal in truths]))
    pairs, _ = best_matching(np.where(iou >= _MATCH_IOU, iou, 0))
    return {true: predicted[guess] for guess, true in pairs}
