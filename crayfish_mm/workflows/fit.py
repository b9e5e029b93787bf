"""`crayfish fit`: learn a column of the lab's sheet from the animals' measurements."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from crayfish_mm.animals.estimates import Estimate
from crayfish_mm.animals.record import size_power
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import PathLike, write_json
from crayfish_mm.evaluation.agreement import numeric_agreement, plot_agreement
from crayfish_mm.evaluation.lab_sheet import join
from crayfish_mm.evaluation.regression import FEWEST_ANIMALS, cross_validate, fit_estimate

_COUNTS = ("missing_claws", "legs")
_USUALLY = 0.95  # A measurement that more animals lack would cost them their estimate.


def fit(
    animals: PathLike,
    sheet: PathLike,
    column: str,
    out: PathLike,
    name: str | None = None,
    using: Sequence[str] | None = None,
    **joining: Any,
) -> dict[str, Any]:
    """Write the formula to `out` and its figure beside it, and return its terms and errors.

    Args:
        name: Of the field that the estimate will fill; by default, `column`.
        using: The measurements to use. By default, those that help are chosen.
        joining: `key`, `views` and `keep_doubtful`, as the command's options.
    """
    out, name = Path(out), name or column
    figure = out.with_name(f"{out.stem}_validation.png")
    if out.exists():
        try:
            Estimate.read(out)
        except CrayfishError:
            raise CrayfishError(f"{out}: is no fit, and would be lost; give another --out") from None
    for path in (each for each in (figure, figure.with_suffix(".pdf")) if each.exists() and not out.exists()):
        raise CrayfishError(f"{path}: is in the way; move it, or give another --out")
    joined = join(Path(animals), Path(sheet), [column], **joining)
    ours, rows, left_out = joined.ours, joined.our_rows, joined.left_out
    if name in ours.header and f"{name}_low" not in ours.header:
        raise CrayfishError(f"the animals already have a field {name!r}; give the estimate another with --name")
    sizes = [each for each in ours.header if size_power(each) and f"{each}_low" not in ours.header]
    for each in (each for each in using or () if each not in (*sizes, *_COUNTS) or each not in ours.header):
        raise CrayfishError(f"--using takes the table's measurements ({', '.join(sizes)}), not {each!r}")
    # One claw's size is not chosen, since an animal that lacks that claw could then get no estimate.
    wanted = using or [each for each in ours.header if (each in sizes and "_claw_" not in each) or each == _COUNTS[0]]
    table = pd.DataFrame({each: ours.numbers(each, rows) for each in wanted}, dtype=float)
    table = table.mask(table[[each for each in table if each in sizes]] <= 0)
    values = pd.Series(joined.theirs.numbers(column, joined.their_rows), dtype=float)
    if not using:
        table = table.loc[
            :, table.notna().mean() >= _USUALLY * table.notna().mean().drop(_COUNTS[0], errors="ignore").max()
        ]
    usable = table.notna().all(axis=1) & values.notna()
    if not usable.all():
        left_out["animals with a blank value"] = pd.Series(joined.names)[~usable].tolist()
    table, values, groups = table[usable], values[usable], pd.Series(joined.groups, dtype=str)[usable]
    if groups.nunique() < (fewest := FEWEST_ANIMALS + len(using or ())):
        found = f"only {groups.nunique()} can be used{joined.why_so_few()}"
        raise CrayfishError(f"a fit needs {fewest} animals or more, but {found}")

    about = dict(name=name, unit=joined.unit, value_unit=joined.theirs.unit(column))
    choose, log = not using, bool((values > 0).all())
    held_out, low, high = cross_validate(table, values, groups, choose, log, **about).T
    errors = numeric_agreement(held_out, values)
    validation = {key: errors[key] for key in ("n", "mean_error", "mean_relative_error", "rmse", "bias")}
    validation |= {"animals": groups.nunique(), "coverage": float(values.between(low, high).mean())}
    estimate = fit_estimate(table, values, groups, choose, log, **about).model_copy(update={"validation": validation})
    write_json(out, estimate.model_dump())
    plot_agreement(figure, held_out, values, ("Estimated in cross-validation", "Measured"), estimate.value_unit)
    return estimate.model_dump() | {"out": str(out), "figure": str(figure), "left_out": left_out}
