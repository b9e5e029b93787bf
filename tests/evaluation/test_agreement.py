"""The statistics, against published examples and against statsmodels' own intervals."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.regression.linear_model import OLS

from crayfish_mm.evaluation.agreement import categorical_agreement, numeric_agreement
from crayfish_mm.evaluation.regression import cross_validate, fit_estimate

ABOUT = dict(name="weight", unit="mm", value_unit="g")


def test_the_peak_flow_meters_of_bland_and_altman():
    """Lancet 1986, i: 307-310. It gives a mean difference of -2.1, sd 38.8, and an interval of -22.0 to 17.8."""
    large = [494, 395, 516, 434, 476, 557, 413, 442, 650, 433, 417, 656, 267, 478, 178, 423, 427]
    mini = [512, 430, 520, 428, 500, 600, 364, 380, 658, 445, 432, 626, 260, 477, 259, 350, 451]
    found = numeric_agreement(large, mini)
    assert [found["bias"], found["sd"], *found["bias_interval"]] == pytest.approx([-2.1, 38.8, -22.0, 17.8], abs=0.06)
    assert found["limits_of_agreement"] == pytest.approx([-2.1 - 1.96 * 38.8, -2.1 + 1.96 * 38.8], abs=0.1)
    assert found["concordance"] == pytest.approx(0.943, abs=0.0005)


def test_concordance_falls_with_a_shift_that_correlation_ignores():
    assert numeric_agreement([2, 3, 4], [1, 2, 3])["concordance"] == pytest.approx(4 / 7)


def test_kappa_leaves_out_what_was_not_answered():
    pairs = [("f", "f")] * 20 + [("f", "m")] * 5 + [("m", "f")] * 10 + [("m", "m")] * 15 + [("?", "m")] * 7
    found = categorical_agreement(*map(list, zip(*pairs, strict=True)), ["?"])
    assert (found["kappa"], found["accuracy"], found["answered"]) == pytest.approx((0.4, 0.7, 50))
    assert found["confusion"]["m"] == {"?": 7, "f": 5, "m": 15}
    assert categorical_agreement(["f"] * 3, ["f"] * 3, [])["kappa"] is None


def animals(count, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"length": rng.uniform(60, 120, count), "width": rng.uniform(15, 30, count)})
    return table, 3e-5 * table["length"] ** 3 * rng.lognormal(0, 0.05, count), pd.Series(range(count))


def test_a_power_law_is_found_with_the_textbook_interval():
    table, values, groups = animals(60)
    estimate = fit_estimate(table, values, groups, True, True, **ABOUT)
    assert [term.field for term in estimate.terms] == ["length"]
    referee = OLS(np.log(values), np.c_[np.ones(60), np.log(table["length"])]).fit().get_prediction([1, np.log(110)])
    expected = np.exp([*referee.predicted_mean, *referee.conf_int(obs=True)[0]])
    assert estimate({"length": 110}) == pytest.approx(expected)


def test_more_views_of_the_same_animals_do_not_flatter_the_error():
    once = animals(12)
    tenfold = [pd.concat([each] * 10, ignore_index=True) for each in once]
    assert cross_validate(*tenfold, False, True, **ABOUT)[:12] == pytest.approx(
        cross_validate(*once, False, True, **ABOUT)
    )
