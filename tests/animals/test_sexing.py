import json
from collections import Counter
from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy.stats import binomtest

from crayfish_mm.animals.record import Animal
from crayfish_mm.animals.sexing import SexRule, combine_views, ratio_of, sex_animals
from crayfish_mm.common.errors import CrayfishError

RULE = SexRule(gonad_score=0.5)


def body(x, score=0.9):
    """A 200 px animal whose middle is at (x, 100)."""
    return (x - 100, 0, x + 100, 200), score, "cray"


def gonad(label, x, score=0.9, y=100):
    return (x - 10, y - 10, x + 10, y + 10), score, label


def decide(*detections, rule=RULE):
    """The animals from left to right."""
    return sorted(sex_animals(*zip(*detections, strict=True), rule), key=lambda animal: animal.box)


CASES = {
    "one gonad": ([body(100), gonad("male", 110)], ["male"]),
    "no gonad": ([body(100)], ["no gonad"]),
    "no animal": ([body(100, 0.3), gonad("male", 100)], []),
    "weak": ([body(100), gonad("male", 100, 0.3)], ["weak evidence"]),
    "noise": ([body(100), gonad("male", 100, 0.02)], ["no gonad"]),
    "weak boxes do not add up": ([body(100), *(gonad("male", x, 0.4) for x in (99, 100, 101))], ["weak evidence"]),
    "both on one spot": ([body(100), gonad("male", 100, 0.8), gonad("female", 102, 0.6)], ["conflicting evidence"]),
    "rival under the threshold": (
        [body(100), gonad("male", 100, 0.55), gonad("female", 102, 0.45)],
        ["conflicting evidence"],
    ),
    "faint rival": ([body(100), gonad("male", 100, 0.2), gonad("female", 102, 0.9)], ["female"]),
    "both on two spots": ([body(100), gonad("male", 100), gonad("female", 150)], ["conflicting evidence"]),
    "faint box nearer the middle": ([body(100), gonad("male", 100, 0.2), gonad("female", 140)], ["female"]),
    "in the corner of the box": ([body(100), gonad("male", 175, y=175)], ["no gonad"]),
    "mostly outside the box": ([body(100), ((-60, 50, 260, 150), 0.9, "male")], ["no gonad"]),
    "duplicate animal": ([body(100), body(110, 0.8), gonad("male", 105)], ["male"]),
    "both gonads in both boxes": ([body(100), body(170), gonad("male", 95), gonad("female", 172)], ["male", "female"]),
    "the neighbour's gonad": ([body(100), body(170), gonad("female", 172)], ["no gonad", "female"]),
    "duplicate gonad is not shared": (
        [body(100), body(170), gonad("female", 172), gonad("female", 168, 0.8)],
        ["no gonad", "female"],
    ),
    "halfway between": ([body(100), body(170), gonad("female", 138)], ["ambiguous owner"] * 2),
    "halfway, but one has its own": (
        [body(100), body(170), gonad("female", 132), gonad("male", 70)],
        ["male", "female"],
    ),
    "could be swapped": (
        [body(100), body(170), gonad("female", 134, y=80), gonad("male", 136, y=120)],
        ["ambiguous owner"] * 2,
    ),
    "a swap changes nothing": (
        [body(100), body(170), gonad("male", 134, y=80), gonad("male", 136, y=120)],
        ["male", "male"],
    ),
    "other classes": ([body(100), gonad("egg", 100)], ["no gonad"]),
    "broken boxes": (
        [body(100), ((0, 0, np.nan, 9), 0.9, "cray"), ((100, 100, 100, 100), 0.9, "male"), gonad("male", 90, np.nan)],
        ["no gonad"],
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("order", [1, -1])
def test_worked_cases(case, order):
    detections, expected = CASES[case]
    animals = decide(*detections[::order])
    assert [animal.reason or animal.sex for animal in animals] == expected
    assert all((animal.sex == "undetermined") == bool(animal.reason) == (not animal.confidence) for animal in animals)


def test_an_answer_carries_its_evidence_as_plain_values():
    (animal,) = decide(body(104, 0.7), body(100, 0.95), gonad("male", 112, 0.25), gonad("female", 110, 0.8))
    evidence = dict(sex="female", confidence=pytest.approx(0.6), female=0.8, male=0.25, gonad=(100, 90, 120, 110))
    assert animal == Animal(box=(0, 0, 200, 200), score=0.95, label="cray", parts=(1,), **evidence)
    assert json.loads(json.dumps(asdict(animal)))["gonad"] == [100, 90, 120, 110]


def test_the_rule_sets_the_thresholds():
    rule = replace(RULE, animal_score=0.2, gonad_score=0.2)
    assert [animal.sex for animal in decide(body(100, 0.25), gonad("male", 100, 0.25), rule=rule)] == ["male"]


def test_no_detections_and_uneven_ones():
    assert sex_animals([], [], [], RULE) == []
    with pytest.raises(CrayfishError, match="1 boxes, 2 scores"):
        sex_animals([[0, 0, 1, 1]], [1, 1], ["cray"], RULE)


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (["Male", "CrayFish", "Female", "egg"], SexRule("CrayFish", "Female", "Male")),
        (["小龙虾", "雌", "雄"], SexRule("小龙虾", "雌", "雄")),
        (["cray", "female_gonad", "male-gonad"], SexRule("cray", "female_gonad", "male-gonad")),
        (["cray", "female"], None),
        (["cray", "crayfish", "female", "male"], None),
        (["cephalothorax", "abdomen", "claw"], None),
    ],
)
def test_class_names_are_recognised(classes, expected):
    assert SexRule.for_classes(classes) == expected


@pytest.mark.parametrize(("setting", "message"), [({"gonad_score": 50}, "gonad_score"), ({"male": "cray"}, "three")])
def test_impossible_rules_are_refused(setting, message):
    with pytest.raises(CrayfishError, match=message):
        SexRule(**setting)


def view(female, male):
    return decide(body(100), gonad("female", 100, female), gonad("male", 100, male))[0]


@pytest.mark.parametrize(
    ("scores", "expected", "confidence"),
    [
        ([(0, 0), (0.9, 0), (0, 0)], "female", 0.9),
        ([(0, 0.6), (0, 0.8)], "male", 0.8),
        ([(0.99, 0), (0, 0.55)], "views disagree", 0),
        ([(0.55, 0), (0, 0.45)], "views disagree", 0),
        ([(0.55, 0), (0.9, 0.95)], "views disagree", 0),
        ([(0.9, 0), (0, 0.2)], "female", 0.72),
        ([(0.9, 0), (0.8, 0.7)], "female", 0.9),
        ([(0, 0), (0.8, 0.7)], "conflicting evidence", 0),
        ([(0.4, 0)] * 4, "weak evidence", 0),
        ([(0, 0)], "no gonad", 0),
    ],
)
def test_views_are_combined(scores, expected, confidence):
    animal = combine_views([view(*pair) for pair in scores], RULE)
    assert (animal.reason or animal.sex, animal.confidence) == (expected, pytest.approx(confidence))


def test_no_views():
    with pytest.raises(CrayfishError, match="no views"):
        combine_views([], RULE)


@pytest.mark.parametrize(("female", "male"), [(7, 3), (0, 4), (5, 0), (1, 1), (120, 85)])
def test_sex_ratio_agrees_with_scipy(female, male):
    ratio = ratio_of(Counter(female=female, male=male, undetermined=2))
    assert (ratio.female, ratio.male, ratio.undetermined) == (female, male, 2)
    assert ratio.female_share == female / (female + male)
    assert ratio.interval == pytest.approx(tuple(binomtest(female, female + male).proportion_ci(method="wilson")))


def test_sex_ratio_without_answers():
    ratio = ratio_of(Counter(undetermined=1))
    assert (ratio.undetermined, ratio.female_share, ratio.interval) == (1, None, None)


def test_parts_and_gonads_need_no_class_of_whole_animals():
    rule = SexRule.for_classes(["cephalothorax", "abdomen", "female", "male"])
    boxes = [(100, 0, 200, 50), (10, 5, 99, 45), (90, 15, 110, 35), (100, 300, 200, 350)]
    whole, front = sex_animals(boxes, [0.9] * 4, ["cephalothorax", "abdomen", "male", "cephalothorax"], rule)
    assert (whole.sex, whole.box, front.reason) == ("male", (10, 0, 200, 50), "no gonad")
