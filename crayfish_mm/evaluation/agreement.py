"""How well two methods agree: Bland and Altman (1986), Lin's concordance (1989) and Cohen's kappa (1960)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.stats.inter_rater import cohens_kappa
from statsmodels.stats.weightstats import DescrStatsW

from crayfish_mm.evaluation.figures import journal_figure

_Z_95 = 1.96


def numeric_agreement(ours: ArrayLike, theirs: ArrayLike) -> dict[str, Any]:
    """Differences are ours minus theirs."""
    x, y = np.asarray(ours, float), np.asarray(theirs, float)
    difference = DescrStatsW(x - y, ddof=1)
    bias, sd, spread = float(difference.mean), float(difference.std), x.var() + y.var() + (x.mean() - y.mean()) ** 2
    return {
        "n": len(x),
        "bias": bias,
        "bias_interval": list(map(float, difference.tconfint_mean())),
        "sd": sd,
        "limits_of_agreement": [bias - _Z_95 * sd, bias + _Z_95 * sd],
        "rmse": float(np.sqrt(np.mean((x - y) ** 2))),
        "mean_error": float(np.abs(x - y).mean()),
        "mean_relative_error": float(np.abs(x / y - 1).mean()) if y.all() else None,
        "concordance": float(2 * np.cov(x, y, bias=True)[0, 1] / spread) if spread else None,
    }


def categorical_agreement(ours: Sequence[str], theirs: Sequence[str], no_answers: Sequence[str]) -> dict[str, Any]:
    """The confusion table has every pair. Accuracy and kappa leave out those in which either side gave no answer."""
    table = pd.crosstab(pd.Series(theirs), pd.Series(ours))
    names = sorted({*ours, *theirs} - {*no_answers})
    answered = table.reindex(index=names, columns=names, fill_value=0).to_numpy()
    with np.errstate(divide="ignore", invalid="ignore"):
        kappa = cohens_kappa(answered) if answered.sum() else None
    known = kappa is not None and np.isfinite(kappa.kappa)
    return {
        "n": len(ours),
        "answered": int(answered.sum()),
        "accuracy": float(answered.trace() / answered.sum()) if answered.sum() else None,
        "kappa": float(kappa.kappa) if kappa and known else None,
        "kappa_interval": np.clip([kappa.kappa_low, kappa.kappa_upp], -1, 1).tolist() if kappa and known else None,
        "confusion": {their: {our: int(count) for our, count in row.items()} for their, row in table.iterrows()},
    }


def plot_agreement(path: Path, ours: ArrayLike, theirs: ArrayLike, names: tuple[str, str], unit: str | None) -> None:
    """A scatter plot beside a Bland-Altman plot. `names` are ours and theirs."""
    x, y, found = np.asarray(ours, float), np.asarray(theirs, float), numeric_agreement(ours, theirs)
    suffix, dots = f" ({unit})" if unit else "", dict(s=12, color="C0", alpha=0.7, linewidths=0)
    with journal_figure(path, 7.2, 3.4) as figure:
        scatter, differences = figure.subplots(1, 2)
        scatter.scatter(y, x, **dots)
        scatter.axline((y.mean(), y.mean()), slope=1, color="black", lw=0.8)
        scatter.set(xlabel=names[1] + suffix, ylabel=names[0] + suffix)
        concordance = "" if found["concordance"] is None else f"\nConcordance = {found['concordance']:.3f}"
        words = f"n = {len(x):,}\nRMSE = {found['rmse']:.3g}{concordance}"
        scatter.text(0.04, 0.96, words, transform=scatter.transAxes, va="top", fontsize=9)
        differences.scatter((x + y) / 2, x - y, **dots)
        differences.set(xlabel=f"Mean of the two{suffix}", ylabel=f"Difference{suffix}")
        lines = zip(("Bias", "−1.96 SD", "+1.96 SD"), (found["bias"], *found["limits_of_agreement"]), strict=True)
        for name, level in lines:
            differences.axhline(level, color="black", lw=0.8, ls="-" if name == "Bias" else "--")
            place = differences.get_yaxis_transform()
            differences.text(
                1.02, level, f"{name}\n{level:.3g}".replace("-", "−"), transform=place, va="center", fontsize=8
            )


def plot_categories(path: Path, confusion: dict[str, dict[str, int]], names: tuple[str, str]) -> None:
    table = pd.DataFrame(confusion).T
    with journal_figure(path, 2.6 + 0.7 * len(table.columns), 1.8 + 0.6 * len(table)) as figure:
        axes = figure.subplots()
        figure.colorbar(axes.imshow(table, cmap="Blues", vmin=0), label="Animals")
        axes.set_xticks(range(len(table.columns)), table.columns, rotation=30, ha="right")
        axes.set_yticks(range(len(table)), table.index)
        axes.set(xlabel=names[0], ylabel=names[1])
        for (row, column), count in np.ndenumerate(table):
            colour = "white" if count > table.to_numpy().max() / 2 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour)
