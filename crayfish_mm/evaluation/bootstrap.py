"""Whether a gap between two models is more than noise: a bootstrap over images (Efron, 1979), with a term for seeds.

A resample is a row of weights: how often it holds each image. Predictions are matched once, and only re-weighted.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats

from crayfish_mm.animals.sexing import SexRule
from crayfish_mm.evaluation.average_precision import IOUS, RECALLS
from crayfish_mm.evaluation.evaluator import Evaluator
from crayfish_mm.evaluation.matching import IGNORED, match
from crayfish_mm.evaluation.objects import Kind, Objects
from crayfish_mm.evaluation.sexing import score_sexing

Floats = NDArray[np.float64]

RESAMPLES = 1000
_AT_ONCE = 100


def draw_resamples(images: int, seed: int, count: int = RESAMPLES) -> Floats:
    """(count, images) weights."""
    return np.random.default_rng(seed).multinomial(images, np.full(images, 1 / images), count).astype(np.float64)


def resampled_scores(
    evaluator: Evaluator, found: Sequence[Objects], threshold: float, weights: Floats
) -> dict[str, Floats]:
    """What `evaluator.score` would give on each resample, for mAP50, mAP50-95 and sex accuracy. NaN stands for None."""
    found, scores = evaluator.counted(found), dict[str, Floats]()
    for kind in evaluator.kinds:
        by_iou = _mean_average_precision(evaluator, found, kind, weights)
        scores |= {f"{kind}_mAP_50": by_iou[0], f"{kind}_mAP": by_iou.mean(axis=0)}
    if rule := SexRule.for_model(evaluator.classes, threshold, evaluator.sexing):
        sexes = ("female", "male")
        tables = [score_sexing([image], rule)["sex_confusion"] for image in evaluator.animals(found)]
        counts = np.array([[[table[true][answer] for answer in sexes] for true in sexes] for table in tables])
        scores["sex_accuracy"] = _share(weights @ counts.trace(axis1=1, axis2=2), weights @ counts.sum(axis=(1, 2)))
    return scores


def _mean_average_precision(evaluator: Evaluator, found: Sequence[Objects], kind: Kind, weights: Floats) -> Floats:
    """(IoU thresholds, resamples). A class that a resample lacks is left out of its mean, as in COCO."""
    truths, classes = evaluator.truths, len(evaluator.classes)
    matches, in_cap = [], []
    for guess, truth in zip(found, truths, strict=True):
        iou = guess.iou_in_class(truth, kind)
        matches.append(np.stack([match(iou, truth.crowd, least) for least in IOUS]))
        of_class = guess.class_ids[:, None] == np.arange(classes)
        in_cap.append(of_class.cumsum(axis=0)[of_class] <= evaluator.max_det)
    order = np.argsort(-np.concatenate([guess.scores for guess in found]), kind="stable")
    order = order[np.concatenate(in_cap)[order]]
    images = np.repeat(np.arange(len(found)), [len(guess) for guess in found])[order]
    class_ids, outcomes = np.concatenate([guess.class_ids for guess in found])[order], np.hstack(matches)[:, order]
    instances = weights @ np.array([np.bincount(t.class_ids[~t.crowd], minlength=classes) for t in truths])

    total = np.zeros((len(IOUS), len(weights)))
    for row, outcome in zip(total, outcomes, strict=True):
        for label in range(classes):
            own = (class_ids == label) & (outcome != IGNORED)
            row += _average_precision(images[own], outcome[own] >= 0, weights, instances[:, label])
    return _share(total, (instances > 0).sum(axis=1))


def _average_precision(
    images: NDArray[np.intp], right: NDArray[np.bool_], weights: Floats, instances: Floats
) -> Floats:
    """One class's AP in each resample, from its predictions by falling score: their images, and which are right.

    Interpolated precision changes only at a right answer, so the wrong ones are gathered into the steps between those.
    """
    hits, step = int(right.sum()), right.cumsum() - right
    steps = sparse.csr_array((np.ones(len(step)), (step, images)), shape=(hits + 1, weights.shape[1]))[:-1]
    result = np.zeros(len(weights))
    for start in range(0, len(weights) if hits else 0, _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        correct, seen = weights[part][:, images[right]].cumsum(axis=1), (steps @ weights[part].T).T.cumsum(axis=1)
        best_later = np.maximum.accumulate((correct / np.maximum(seen, 1))[:, ::-1], axis=1)[:, ::-1]
        reached = np.searchsorted(RECALLS, correct / np.maximum(instances[part, None], 1), side="right")
        result[part] = (best_later * np.diff(reached, prepend=0)).sum(axis=1) / len(RECALLS)
    return result


def _share(part: Floats, whole: Floats) -> Floats:
    return part / np.where(whole > 0, whole, np.nan)


@dataclass(frozen=True)
class Seeds:
    """One model's runs on one fold: (runs,) scores, and (runs, resamples) the same on each resample, if known."""

    scores: Floats
    resampled: Floats | None


@dataclass(frozen=True)
class Gap:
    """A model's score minus the baseline's, with its 95% interval. `noise` says what the interval allows for."""

    gap: float
    low: float | None = None
    high: float | None = None
    noise: str | None = None

    @property
    def verdict(self) -> str | None:
        if self.low is None or self.high is None:
            return None
        return "higher" if self.low > 0 else "lower" if self.high < 0 else "within noise"


def paired_gap(folds: Sequence[tuple[Seeds, Seeds]]) -> Gap:
    """The mean over folds of a model minus its baseline, where each pair was scored on the same resamples.

    Resampling three seeds would make their noise look smaller than it is, so each resample gets a draw of Student's t
    instead. Its scale is the pooled spread between seeds or, with one run for each fold, the spread between folds.
    """
    gaps = np.array([model.scores.mean() - base.scores.mean() for model, base in folds])
    by_fold = []
    for model, base in folds:
        if model.resampled is None or base.resampled is None:
            return Gap(float(gaps.mean()))
        by_fold.append(model.resampled.mean(axis=0) - base.resampled.mean(axis=0))
    draws = np.mean(by_fold, axis=0)
    draws = draws[np.isfinite(draws)]
    if not len(draws):
        return Gap(float(gaps.mean()))

    cells = [each.scores for pair in folds for each in pair]
    if freedom := sum(len(cell) - 1 for cell in cells):
        pooled = sum(len(cell) * cell.var() for cell in cells) / freedom
        noise, error = "images and seeds", np.sqrt(pooled * sum(1 / len(cell) for cell in cells)) / len(folds)
    elif freedom := len(folds) - 1:
        noise, error = "images and folds", gaps.std(ddof=1) / np.sqrt(len(folds))
    else:
        noise, error, freedom = "images only", 0.0, 1
    # Every resample meets every quantile of t, so this term adds no chance of its own.
    training = error * stats.t.ppf((np.arange(400) + 0.5) / 400, freedom)
    low, high = np.quantile(draws[:, None] + training, [0.025, 0.975]).tolist()
    return Gap(float(gaps.mean()), low, high, noise)
