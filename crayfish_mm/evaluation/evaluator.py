"""The one evaluator, for validation during training and for `crayfish test`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crayfish_mm.animals.sexing import SexRule
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.data.records import Record
from crayfish_mm.detection.decoders import DecoderKind
from crayfish_mm.detection.postprocess import Outputs, postprocess
from crayfish_mm.detection.resize import ResizePlan
from crayfish_mm.evaluation.average_precision import class_curves
from crayfish_mm.evaluation.matching import Matches
from crayfish_mm.evaluation.objects import Kind, Objects
from crayfish_mm.evaluation.sexing import Prediction, Truth, score_sexing

MIN_SCORE = 0.001
_LEAST_LEARNT = 0.05
DEFAULT_THRESHOLD = 0.25
"""For a model that found nothing on val, where no threshold is better than another."""


@dataclass(frozen=True)
class Scores:
    """`metrics` is ready for JSON. `curves` holds, by kind and class, the precision at IoU 0.5 for 101 recalls."""

    metrics: dict[str, Any]
    curves: dict[Kind, dict[str, NDArray[np.float64]]]


class Evaluator:
    """`sexing` is the config's key of that name.

    `max_det` is how many detections are scored per class and image. Where an image holds more objects of one class, it
    is raised to twice as many, since even perfect predictions would lose points otherwise.
    """

    def __init__(
        self,
        records: Sequence[Record],
        classes: Sequence[str],
        masks: bool,
        max_det: int = 100,
        sexing: Mapping[str, Any] | None = None,
    ) -> None:
        self.records, self.classes, self.sexing = records, classes, sexing or {}
        SexRule.for_model(classes, DEFAULT_THRESHOLD, self.sexing)  # A mistake shows now, not after training.
        self.kinds: list[Kind] = ["bbox", "segm"] if masks else ["bbox"]
        self.truths = [Objects.labelled(record, classes, masks).outside_ignored(record) for record in records]
        if all(truth.crowd.all() for truth in self.truths):
            raise CrayfishError(f"none of the {len(records)} images to score has a labelled object")
        counts = np.array([np.bincount(t.class_ids[~t.crowd], minlength=len(classes)) for t in self.truths])
        self.max_det, self._warnings = max_det, []
        if (most := int(counts.max())) > max_det:
            self.max_det = _room_for(most)
            self._warnings.append(
                f"an image holds {most:,} objects of one class, so {self.max_det:,} detections per class and image "
                f"are scored instead of {max_det:,}"
            )
        self.max_per_image = min(self.max_det * len(classes), max(self.max_det, 300, _room_for(counts.sum(1).max())))

    def detect(self, outputs: Outputs, plan: ResizePlan, nms_iou: float | None, decoder: DecoderKind) -> Objects:
        """Post-process as a prediction does, keeping all that can count towards the scores."""
        found = postprocess(outputs, plan, self.classes, MIN_SCORE, self.max_per_image, nms_iou, decoder)
        return Objects.predicted(found)

    def counted(self, found: Sequence[Objects]) -> list[Objects]:
        """A prediction for each record, without what lies in its ignored regions."""
        return [objects.outside_ignored(record) for objects, record in zip(found, self.records, strict=True)]

    def score(self, found: Sequence[Objects], threshold: float | None = None) -> Scores:
        """Score a prediction for each record. With no `threshold`, choose the one with the best F1: on val only."""
        found = self.counted(found)
        curves = class_curves(found, self.truths, self.kinds, self.max_det)
        matches = {kind: Matches(found, self.truths, kind, len(self.classes)) for kind in self.kinds}
        finest = matches[self.kinds[-1]]
        if threshold is None:
            threshold = finest.best_threshold() or DEFAULT_THRESHOLD

        metrics: dict[str, Any] = {}
        per_class: dict[str, dict[str, Any]] = {
            name: {"instances": int(count)} for name, count in zip(self.classes, finest.instances, strict=True)
        }
        for kind, by_class in curves.items():
            rates = matches[kind].rates(threshold)
            rows = {
                label: each.averages() | {name: float(values[label]) for name, values in rates.items()}
                for label, each in by_class.items()
            }
            for name in next(iter(rows.values())):
                known = [value for row in rows.values() if (value := row[name]) is not None]
                metrics[f"{kind}_{name}"] = float(np.mean(known)) if known else None
                for label, class_name in enumerate(self.classes):
                    per_class[class_name][f"{kind}_{name}"] = rows[label][name] if label in rows else None
        if rule := SexRule.for_model(self.classes, threshold, self.sexing):
            metrics |= score_sexing(self.animals(found), rule)
        ignores = any(instance.label is None for record in self.records for instance in record.instances)
        metrics |= {
            "threshold": threshold,
            "images": len(self.records),
            "protocol": f"COCO AP at the original size, {self.max_det} detections per class and image"
            + (", without boxes that lie half in ignored regions (VisDrone's rule)" if ignores else ""),
            "warnings": list(self._warnings),
            "per_class": per_class,
            "confusion": finest.confusion(threshold).tolist(),
        }
        at_50 = {kind: {self.classes[i]: each.at_50 for i, each in curves[kind].items()} for kind in self.kinds}
        return Scores(metrics, at_50)

    def animals(self, found: Sequence[Objects]) -> list[tuple[Truth, Prediction]]:
        """Each image's labels and predictions, as `score_sexing` takes them."""

        def names(objects: Objects) -> list[str]:
            return [self.classes[index] for index in objects.class_ids]

        truths = ((each.boxes, names(each)) for each in (truth.select(~truth.crowd) for truth in self.truths))
        return list(zip(truths, ((each.boxes, each.scores, names(each)) for each in found), strict=True))


def _room_for(objects: int) -> int:
    """Twice as many detections, in whole hundreds."""
    return 100 * math.ceil(objects / 50)


def learnt_nothing(metrics: Mapping[str, Any]) -> list[str]:
    """A warning if a run's scores are no better than an untrained model's, and otherwise none."""
    kind = "mask" if "segm_mAP_50" in metrics else "box"
    if (score := metrics.get("segm_mAP_50", metrics.get("bbox_mAP_50", 0))) >= _LEAST_LEARNT:
        return []
    return [
        f"the model has learnt next to nothing: its {kind} mAP50 is {score:.3f}. Train for more epochs or at a larger "
        "--img-size, and look at the labels with `crayfish data check`"
    ]


def fitness(metrics: dict[str, Any]) -> float:
    """What the best checkpoint is best at: 0.1 mAP50 + 0.9 mAP50-95, summed over boxes and masks."""
    return sum(
        0.1 * metrics.get(f"{kind}_mAP_50", 0) + 0.9 * metrics.get(f"{kind}_mAP", 0) for kind in ("bbox", "segm")
    )
