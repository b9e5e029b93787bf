"""Looking again, in the mirror image, at a gonad whose evidence is weak.

Now and then a DETR's queries suppress each other, and a plain gonad gets a low score. That seldom happens in the mirror
image too. Only pictures with such a gonad pay for the second pass of the network.
"""

from collections.abc import Callable

import numpy as np

from crayfish_mm.animals.finding import MOST_SEXED
from crayfish_mm.animals.record import Animal
from crayfish_mm.animals.sexing import SexRule, sex_animals
from crayfish_mm.common.images import Pixels
from crayfish_mm.detection.boxes import box_iou
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.detection.postprocess import Outputs, postprocess
from crayfish_mm.detection.resize import ResizePlan

_SAME_GONAD = 0.5  # IoU


def with_second_look(
    outputs: Outputs, network: Callable[[Pixels], Outputs], pixels: Pixels, plan: ResizePlan, card: ModelCard
) -> Outputs:
    """The `outputs` for `pixels`, in which each weak gonad has its score in the mirror image, if that is higher.

    The mirror image must show the same sex in the same place. Models without `sexing.second_look` are left alone.
    """
    if not ((rule := SexRule.for_card(card)) and rule.second_look):
        return outputs

    def animals_in(found: Outputs) -> list[Animal]:
        boxes = postprocess(found, plan, card.classes, rule.lowest_score, MOST_SEXED, card.nms_iou, "boxes")
        return [animal for animal in sex_animals(boxes.boxes, boxes.scores, boxes.labels, rule) if animal.gonad]

    if not (weak := [animal for animal in animals_in(outputs) if animal.reason == "weak evidence"]):
        return outputs
    outputs = {name: array.copy() for name, array in outputs.items()}  # A back end may reuse its arrays.
    mirrored = np.ascontiguousarray(pixels[: plan.resized_height, : plan.resized_width][:, ::-1])
    others = animals_in(network(plan.pad(mirrored)))
    gonads = np.reshape([np.array(other.gonad) for other in others], (-1, 4))
    gonads[:, [0, 2]] = plan.width - gonads[:, [2, 0]]
    candidates = outputs["boxes"] / np.tile(plan.scale, 2)
    for animal in weak:
        is_male, gonad = animal.male > animal.female, np.array([animal.gonad])
        column = card.classes.index(rule.male if is_male else rule.female)
        point = np.argmax(outputs["scores"][:, column] * (box_iou(gonad, candidates)[0] > _SAME_GONAD))
        for other, overlap in zip(others, box_iou(gonad, gonads)[0], strict=True):
            agrees = (other.male > other.female) == is_male and other.reason in (None, "weak evidence")
            if agrees and overlap > _SAME_GONAD:
                # Scores on this spot may be added up, so its best one rises only by what the mirror image adds.
                gain = max(other.female, other.male) - max(animal.female, animal.male)
                outputs["scores"][point, column] += max(gain, 0)
                break
    return outputs
