"""Fitting a lab's value, such as weight, to the animals' measurements, and the error to expect of it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import t as student
from sklearn.model_selection import GroupKFold
from statsmodels.regression.linear_model import WLS, RegressionResults

from crayfish_mm.animals.estimates import Estimate, Term
from crayfish_mm.animals.record import size_power

FEWEST_ANIMALS = 8
_FOLDS = 10
_ANIMALS_PER_TERM = 8
_MOST_TERMS = 4


def fit_estimate(
    table: pd.DataFrame, values: pd.Series, groups: pd.Series, choose: bool, log: bool, **about: str | None
) -> Estimate:
    """Least squares. With `log`, on the logarithms of the value and of the sizes, which is allometry's power law.

    Args:
        groups: Equal for views of one animal, which count as one animal between them.
        choose: Take only the columns of `table` that help, one at a time by the Bayesian information criterion.
        about: The `name`, `unit` and `value_unit`.
    """
    logged = {name: log and bool(size_power(name)) for name in table}
    x = pd.DataFrame({name: np.log(table[name]) if logged[name] else table[name] for name in table})
    y, count = np.log(values) if log else values, groups.nunique()
    weights = (1 / groups.map(groups.value_counts())).to_numpy()

    def solved(names: Sequence[str]) -> RegressionResults:
        return WLS(y.to_numpy(), np.c_[np.ones(len(x)), x[list(names)]], weights).fit()

    def criterion(names: Sequence[str]) -> float:
        return float(count * np.log(max(solved(names).ssr / count, 1e-18)) + len(names) * np.log(count))

    varying = [name for name in table if table[name].nunique() > 1]
    names = [] if choose else varying
    while choose and len(names) < min(_MOST_TERMS, len(varying), max(count // _ANIMALS_PER_TERM, 1)):
        best = min(([*names, name] for name in varying if name not in names), key=criterion)
        if names and criterion(best) >= criterion(names):
            break
        names = best
    fit, freedom = solved(names), count - len(names) - 1
    return Estimate(
        kind="crayfish estimate",
        version=1,
        log=log,
        terms=[Term(field=name, log=logged[name], low=table[name].min(), high=table[name].max()) for name in names],
        coefficients=fit.params.tolist(),
        covariance=fit.cov_params(scale=fit.ssr / freedom).tolist(),
        residual_sd=(fit.ssr / freedom) ** 0.5,
        t=student.ppf(0.975, freedom),
        **about,
    )


def cross_validate(
    table: pd.DataFrame, values: pd.Series, groups: pd.Series, choose: bool, log: bool, **about: str | None
) -> NDArray[np.floating]:
    """(n, 3): each row's estimate and interval, from a fit that saw no view of that animal, even to choose terms."""
    found = np.empty((len(table), 3))
    for train, test in GroupKFold(min(_FOLDS, groups.nunique()), shuffle=True, random_state=0).split(
        table, None, groups
    ):
        estimate = fit_estimate(table.iloc[train], values.iloc[train], groups.iloc[train], choose, log, **about)
        found[test] = [estimate(record) for record in table.iloc[test].to_dict("records")]
    return found
