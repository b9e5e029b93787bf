from dataclasses import replace

import numpy as np
import pytest

from crayfish_mm.detection.resize import ResizePlan
from crayfish_mm.inference.interpret import interpret
from crayfish_mm.inference.second_look import with_second_look
from tests.streams import card

PLAN = ResizePlan(300, 200, 150, 100)  # The input is padded to 160 by 128.
ANIMAL, GONAD = [10, 10, 70, 60], [35, 30, 45, 40]


def outputs(female, male, gonad=GONAD, mirrored=False):
    boxes = np.float32([ANIMAL, gonad])
    if mirrored:
        boxes[:, [0, 2]] = 150 - boxes[:, [2, 0]]
    return {"boxes": boxes, "scores": np.float32([[0.9, 0, 0], [0, female, male]])}


def answer(first, second, **sexing):
    model = replace(
        card(["cray", "female", "male"]), decoder="boxes", nms_iou=None, sex_threshold=0.6, config={"sexing": sexing}
    )
    pixels, seen = PLAN.pad(np.random.default_rng(0).integers(256, size=(100, 150, 3), dtype=np.uint8)), []

    def network(given):
        seen.append(given)
        assert np.array_equal(given[:100, :150], pixels[:100, 149::-1])
        return second

    (animal,) = interpret(with_second_look(first, network, pixels, PLAN, model), PLAN, None, model, 0.5, None).animals
    return animal.sex, round(animal.male, 2), len(seen)


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (outputs(0, 0.85, mirrored=True), ("male", 0.85, 1)),
        (outputs(0, 0.45, mirrored=True), ("undetermined", 0.45, 1)),  # Weak views do not add up.
        (outputs(0.85, 0, mirrored=True), ("undetermined", 0.3, 1)),
        (outputs(0.7, 0.85, mirrored=True), ("undetermined", 0.3, 1)),
        (outputs(0, 0.85, [48, 30, 58, 40], mirrored=True), ("undetermined", 0.3, 1)),
        (outputs(0, 0, mirrored=True), ("undetermined", 0.3, 1)),
    ],
)
def test_the_mirror_image_must_show_the_same_sex_in_the_same_place(second, expected):
    assert answer(outputs(0, 0.3), second, second_look=True) == expected


def test_only_weak_evidence_costs_a_second_pass_and_only_if_the_config_asks():
    assert answer(outputs(0, 0.8), None, second_look=True) == ("male", 0.8, 0)
    assert answer(outputs(0, 0), None, second_look=True) == ("undetermined", 0, 0)
    assert answer(outputs(0, 0.3), None) == ("undetermined", 0.3, 0)
