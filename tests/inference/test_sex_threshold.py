from dataclasses import replace

import numpy as np
import pytest

from crayfish_mm.animals.sexing import SexRule, sex_animals
from crayfish_mm.inference.sex_threshold import threshold_between
from tests.streams import card


@pytest.mark.parametrize(
    ("visible", "painted", "expected"),
    [
        ([0.88] * 100, [0.0] * 500, 0.616),  # Gonads are clear, so a margin costs nothing.
        ([0.5] * 10 + [0.88] * 90, [0.0] * 500, 0.5),  # A higher one would lose a tenth of the answers.
        ([0.88] * 100, [0.0] * 490 + [0.8] * 10, 0.8),  # The model is fooled by bare shell.
        ([0.2] * 100, [0.1] * 500, 0.4),  # A poor model does not get a lower bar.
        ([], [], 0.4),
    ],
)
def test_the_threshold(visible, painted, expected):
    assert threshold_between(visible, painted) == pytest.approx(expected)


def test_two_queries_on_one_gonad_share_its_score_but_many_faint_ones_do_not():
    def sex(scores, **settings):
        boxes = [(0, 0, 100, 100), *[(45, 45, 55, 55)] * len(scores)]
        labels = ["cray", *["male"] * len(scores)]
        return sex_animals(boxes, np.array([0.9, *scores]), labels, SexRule(gonad_score=0.65, **settings))[0].sex

    assert sex([0.45, 0.4], add_scores=True) == "male"
    assert sex([0.45, 0.4]) == sex([0.2] * 9, add_scores=True) == "undetermined"


def test_the_config_has_the_last_word_and_older_models_keep_their_rule():
    old = card(["cray", "female", "male"])
    assert SexRule.for_card(old) == SexRule()
    assert SexRule.for_card(replace(old, sex_threshold=0.7)).gonad_score == 0.7
    given = replace(old, sex_threshold=0.7, config={"sexing": {"gonad_score": 0.5}})
    assert SexRule.for_card(given).gonad_score == 0.5
