"""Choosing how much evidence a model needs before it gives a sex.

Validation images seldom hold animals that show no gonad, so such animals are made by painting the gonads out.
"""

import itertools
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from crayfish_mm.animals.sexing import SexRule
from crayfish_mm.common.images import Photo
from crayfish_mm.data.cache import resized_pixels
from crayfish_mm.data.records import Record
from crayfish_mm.data.transforms.hide import HideGonads
from crayfish_mm.data.transforms.scene import Layer
from crayfish_mm.evaluation.sexing import match_animals, true_animals
from crayfish_mm.inference.predictor import Predictor

_MOST_ANIMALS = 1000  # This many are enough with their gonads, and as many without.
_PAINTINGS = 3  # How many times at most an image is painted, each time differently.

_FALSE_ANSWERS = 0.01  # The share of painted animals that may get a sex. A few paintings do look like a gonad.
_LOST_ANSWERS = 0.02  # The share of visible gonads that may be given up for a margin of safety.
_SHARE_OF_USUAL = 0.7  # That margin goes no further than this share of a visible gonad's median evidence.
_HIGHEST = 0.9


def choose_sex_threshold(predictor: Predictor, val: Sequence[Record]) -> float | None:
    """The `ModelCard.sex_threshold` for these validation images, or None if the model does not sex animals."""
    if not (rule := SexRule.for_card(predictor.card)):
        return None
    predictor = copy(predictor)
    # With the highest threshold, every animal gets the second look that it could get with any other.
    predictor.card = replace(predictor.card, sex_threshold=_HIGHEST)
    visible, painted = (
        list(itertools.islice(_evidence(predictor, rule, val, paint), _MOST_ANIMALS)) for paint in (False, True)
    )
    return threshold_between(visible, painted)


def threshold_between(visible: Sequence[float], painted: Sequence[float]) -> float:
    """Above nearly all the evidence from painted animals, and higher still while that costs few answers.

    The margin is there because the model has learnt from paintings, and real bare shell may fool it in other ways.
    """
    threshold = SexRule.gonad_score
    if painted:
        threshold = max(threshold, float(np.quantile(painted, 1 - _FALSE_ANSWERS)))
    if visible:
        affordable, usual = np.quantile(visible, [_LOST_ANSWERS, 0.5]).tolist()
        threshold = max(threshold, min(affordable, _SHARE_OF_USUAL * usual))
    return round(min(threshold, _HIGHEST), 3)


def _evidence(predictor: Predictor, rule: SexRule, records: Sequence[Record], paint: bool) -> Iterator[float]:
    """For each animal found in the images and their mirror images, the evidence for its likelier sex."""
    rng = np.random.default_rng(0)
    # No glare is added: now and then it forms a likeness of a gonad, which would push the threshold too high.
    painter = HideGonads(predictor.card.classes, prob=1, labels=(rule.female, rule.male))
    for turn, index in itertools.product(range(_PAINTINGS if paint else 2), rng.permutation(len(records))):
        record = records[index]
        plan, labelled = predictor.plan(record.width, record.height), record.instances
        layer = Layer(resized_pixels(record, plan), plan, labelled, np.eye(3))
        if paint:
            painter.paint(layer, rng)
        pixels, boxes = layer.pixels, np.reshape([each.box for each in labelled], (-1, 4)).astype(float)
        if turn % 2:
            pixels, boxes[:, [0, 2]] = np.ascontiguousarray(pixels[:, ::-1]), record.width - boxes[:, [2, 0]]
        truths = true_animals((boxes, [str(each.label) for each in labelled]), rule)
        found = match_animals(truths, predictor(Photo(pixels, record.width, record.height)).animals)
        # An animal whose gonad is not labelled may still show one, so it counts on neither side.
        yield from (max(animal.female, animal.male) for number, animal in found.items() if truths[number].gonad)
