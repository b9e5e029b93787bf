"""From a network's outputs to what a user is told: the instances to show, and the animals that they come to.

`conf` and `max_det` choose what is shown. Animals are judged on all the evidence, so that hiding an instance cannot
shorten an animal, take a claw from it, or decide its sex.
"""

from dataclasses import fields, replace

import numpy as np

from crayfish_mm.animals.absence import NetworkInput
from crayfish_mm.animals.finding import MOST_SEXED, Evidence
from crayfish_mm.animals.parts import part_roles
from crayfish_mm.animals.sexing import SexRule
from crayfish_mm.common.images import Pixels
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.detection.instances import Instances
from crayfish_mm.detection.model_limits import limit_reached
from crayfish_mm.detection.postprocess import FAINT, TOO_MANY, Outputs, over_max_det, postprocess
from crayfish_mm.detection.resize import ResizePlan
from crayfish_mm.inference.results import Result


def interpret(
    outputs: Outputs, plan: ResizePlan, pixels: Pixels | None, card: ModelCard, conf: float, max_det: int | None
) -> Result:
    """`pixels` are the network's input. Without them, there is less evidence that a claw is missing."""
    rule = SexRule.for_card(card)
    roles = part_roles(card.classes) if card.has_masks else {}

    def detect(lowest: list[float], most: int | None = None) -> Instances:
        found = postprocess(outputs, plan, card.classes, lowest, most, card.nms_iou, card.decoder)
        # Only claws and gonads have lower thresholds than the rest, and losing the faintest of them does no harm.
        return replace(found, truncation=found.truncation or limit_reached(card, outputs, max(lowest)))

    lowest_part = min(max(conf, FAINT), card.threshold)
    needed = {name: min(lowest_part, FAINT) if role == "claw" else lowest_part for name, role in roles.items()}
    needed |= dict.fromkeys((rule.animal, rule.female, rule.male), rule.lowest_score) if rule else {}
    least = max(conf, FAINT)
    thresholds = [min(needed.get(name, least), least) for name in card.classes]

    if conf < FAINT:  # So many pass that masks are computed only for those that will be shown.
        shown = detect([conf] * len(card.classes), max_det)
        found = detect(thresholds) if needed else shown
    else:
        found = detect(thresholds)
        places = np.flatnonzero(found.scores >= conf)
        shown = found.select(places[:max_det])
        if max_det and len(places) > max_det:
            shown = replace(shown, truncation=found.truncation or over_max_det(max_det))

    values = {each.name: getattr(shown, each.name) for each in fields(shown)}
    values["truncation"] = (
        shown.truncation or found.truncation or (TOO_MANY if rule and len(found) > MOST_SEXED else None)
    )
    picture = NetworkInput(pixels, plan) if roles and pixels is not None else None
    evidence = Evidence(found, rule, lowest_part, card.threshold, picture, card.config.get("needs_claws", False))
    return Result(**values, evidence=evidence if needed else None)
