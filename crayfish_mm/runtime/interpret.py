"""From a network's outputs to what a user is told: the instances to show, and the animals that they come to.

`conf` and `max_det` choose what is shown. Animals are judged on all the evidence, so that hiding an instance cannot
shorten an animal, take a claw from it, or decide its sex.
"""

from dataclasses import replace

import numpy as np

from crayfish_mm.runtime.absence import Picture
from crayfish_mm.runtime.card import ModelCard
from crayfish_mm.runtime.images import Pixels
from crayfish_mm.runtime.model_limits import limit_reached
from crayfish_mm.runtime.parts import part_roles
from crayfish_mm.runtime.postprocess import FAINT, TOO_MANY, Outputs, check_finite, over_max_det, postprocess
from crayfish_mm.runtime.preprocess import Frame
from crayfish_mm.runtime.results import Evidence, Result
from crayfish_mm.runtime.sexing import sex_animals

_MOST_SEXED = 3000  # Sexing compares every box with every other.


def interpret(
    outputs: Outputs, frame: Frame, pixels: Pixels | None, card: ModelCard, conf: float, max_det: int | None
) -> Result:
    """`pixels` are the network's input. Without them, there is less evidence that a claw is missing."""
    check_finite(outputs)

    def found(lowest: float | list[float], most: int | None = None) -> Result:
        result = postprocess(outputs, frame, card.classes, lowest, most, card.nms_iou)
        # A threshold for each class adds only hints of claws, and the picture makes up for the loss of those.
        own_limit = limit_reached(card, outputs["scores"], np.max(lowest))
        return replace(result, truncation=result.truncation or own_limit)

    rule, roles = card.sex_rule, part_roles(card.classes)
    lowest_part = min(max(conf, FAINT), card.threshold)
    parts = None
    if roles and not rule and outputs.keys() & {"prototypes", "crops"}:
        parts = found([min(lowest_part, FAINT) if roles.get(name) == "claw" else lowest_part for name in card.classes])

    if conf < FAINT:  # So many pass that masks are computed only for those that will be shown.
        shown = found(conf, max_det)
    else:
        whole = found(conf) if parts is None else parts
        places = np.flatnonzero(whole.scores >= conf)
        shown = whole.select(places[:max_det])
        if max_det and len(places) > max_det:
            shown = replace(shown, truncation=whole.truncation or over_max_det(max_det))

    if rule:
        boxes = found(rule.lowest_score)
        truncation = shown.truncation or boxes.truncation or (TOO_MANY if len(boxes) > _MOST_SEXED else None)
        animals = sex_animals(boxes.boxes[:_MOST_SEXED], boxes.scores[:_MOST_SEXED], boxes.labels[:_MOST_SEXED], rule)
        return replace(shown, animals=animals, truncation=truncation)
    if parts is not None:
        picture = None if pixels is None else Picture(pixels, frame)
        evidence = Evidence(parts, lowest_part, card.threshold, picture)
        return replace(shown, evidence=evidence, truncation=shown.truncation or parts.truncation)
    return shown
