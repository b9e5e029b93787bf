"""`crayfish agree`: how well the animals' table agrees with the lab's own measurements."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from crayfish_mm.animals.grades import CHECK
from crayfish_mm.animals.record import TEXT_FIELDS, size_power
from crayfish_mm.animals.sexing import sex_named
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import PathLike, write_csv, write_json
from crayfish_mm.common.names import name_key
from crayfish_mm.common.results_folder import replacing_results
from crayfish_mm.evaluation.agreement import categorical_agreement, numeric_agreement, plot_agreement, plot_categories
from crayfish_mm.evaluation.lab_sheet import Joined, join

_MILLIMETRES = {"mm": 1, "cm": 10, "m": 1000, "mm2": 1, "cm2": 100}
_NO_ANSWERS = ("undetermined", "unknown", CHECK)
_MOST_CATEGORIES = 30


def agree(
    animals: PathLike, sheet: PathLike, pairs: Sequence[tuple[str, str]], out: PathLike = "agreement", **joining: Any
) -> dict[str, Any]:
    """Write and return the statistics for each pair of our field and the sheet's column. `joining` is as for `fit`."""
    document: dict[str, Any] = {"pairs": [], "left_out": {}}
    with replacing_results(Path(out), "agree") as results:
        for number, (ours, theirs) in enumerate(pairs, 1):
            # Doubts are about measurements, so they do not keep a sex or a grade from being compared.
            options: dict[str, Any] = joining | ({"keep_doubtful": True} if ours in ("sex", "grade") else {})
            joined = join(Path(animals), Path(sheet), [theirs], **options)
            stem = re.sub(r"\W+", "_", ours)[:60] + (
                f"_{number}" if [each for each, _ in pairs].count(ours) > 1 else ""
            )
            compare = _categories if ours in TEXT_FIELDS else _numbers
            table, found = compare(joined, ours, theirs, results.folder / f"{stem}.png")
            write_csv(results.folder / f"{stem}.csv", ["animal", ours, f"sheet: {theirs}"], table.itertuples())
            document["pairs"].append({"ours": ours, "theirs": theirs, **found})
            for reason, names in joined.left_out.items():
                document["left_out"][reason] = list(dict.fromkeys([*document["left_out"].get(reason, []), *names]))
        write_json(results.folder / "agreement.json", document)
    return document | {"out": str(out)}


def _numbers(joined: Joined, ours: str, theirs: str, figure: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    values = {
        "ours": joined.ours.numbers(ours, joined.our_rows),
        "theirs": joined.theirs.numbers(theirs, joined.their_rows),
    }
    table = _complete(pd.DataFrame(values, dtype=float), joined, ours, theirs)
    unit = joined.theirs.unit(theirs)
    if (power := size_power(ours)) and not joined.ours.has(f"{ours}_low"):
        own = joined.unit + "2" * (power - 1)
        if joined.unit == "px" and unit != own:
            raise CrayfishError(f"{ours} is in pixels; predict with a scale, or head the column '{theirs} ({own})'")
        if unit not in (None, own):
            if unit not in _MILLIMETRES or unit.endswith("2") != (power == 2):
                raise CrayfishError(f"{ours} is in {own}, which cannot be compared with {theirs!r} in {unit}")
            table["theirs"] *= _MILLIMETRES[unit]
        unit = own.replace("2", "²")
    # Views of one animal are not independent, so their mean counts once.
    table = table.groupby("group", sort=False).agg({"animal": "first", "ours": "mean", "theirs": "mean"})
    words = ours.replace("_", " ").capitalize()
    plot_agreement(figure, table["ours"], table["theirs"], (f"{words}, from photographs", f"{words}, by hand"), unit)
    return table.set_index("animal"), {"unit": unit, **numeric_agreement(table["ours"], table["theirs"])}


def _categories(joined: Joined, ours: str, theirs: str, figure: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    def word(text: str | None) -> str | None:
        if text and ours == "sex":
            if not (sex := sex_named(text)) and name_key(text) not in (*_NO_ANSWERS, "u", "未知"):
                raise CrayfishError(
                    f"{joined.theirs.path}: {text!r} is not a sex; write female and male, F and M, or 雌 and 雄"
                )
            return sex or "undetermined"
        return text and name_key(text.removeprefix("'"))

    texts = {"ours": joined.ours.texts(ours, joined.our_rows), "theirs": joined.theirs.texts(theirs, joined.their_rows)}
    table = _complete(pd.DataFrame({side: list(map(word, each)) for side, each in texts.items()}), joined, ours, theirs)
    if table["theirs"].nunique() > _MOST_CATEGORIES:
        raise CrayfishError(f"{ours} is a category, but {theirs!r} has more than {_MOST_CATEGORIES} different values")
    found = categorical_agreement(table["ours"].tolist(), table["theirs"].tolist(), _NO_ANSWERS)
    words = ours.replace("_", " ").capitalize()
    plot_categories(figure, found["confusion"], (f"{words}, from photographs", f"{words}, by hand"))
    return table.set_index("animal")[["ours", "theirs"]], found


def _complete(table: pd.DataFrame, joined: Joined, ours: str, theirs: str) -> pd.DataFrame:
    table = table.assign(animal=joined.names, group=joined.groups)
    if blank := table["animal"][table.isna().any(axis=1)].tolist():
        joined.left_out["animals with a blank value"] = blank
    if (table := table.dropna())["group"].nunique() < 3:
        raise CrayfishError(f"fewer than 3 animals have both {ours} and {theirs!r}{joined.why_so_few()}")
    return table
