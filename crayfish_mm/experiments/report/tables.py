"""What each table says, whatever it is then spelt in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_lowercase
from typing import Any

from crayfish_mm.evaluation.figures import KINDS
from crayfish_mm.experiments.report.summary import COMPARED, RATES

Values = Mapping[str, Any]
_NOTHING = "–"


@dataclass(frozen=True)
class Cell:
    """`text` is for readers. `values` fill a CSV file's columns, by what each adds to the heading."""

    text: str
    values: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Row:
    """`mark` is the letter of the variant's footnote, or empty."""

    name: str
    mark: str
    note: str
    cells: Sequence[Cell]


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    headings: Sequence[str]
    rows: Sequence[Row]
    remarks: Sequence[str]

    @property
    def footnotes(self) -> dict[str, str]:
        return {row.mark: row.note for row in self.rows if row.mark}


def _describe_images(group: Values, split: str) -> str:
    counts = group["images"]
    images = f"the {sum(counts) if split == 'val' else counts[0]:,} {split} images of {group['data']}"
    return images + (f", in {len(counts)} folds" if counts[1:] else "")


def group_tables(group: Values, split: str, prefix: str) -> Iterator[Table]:
    """The tables of one group of `summarise`. A column that no variant can fill is left out, and so is such a row."""
    variants, where = group["variants"], _describe_images(group, split)
    notes = {variant["name"]: _note(variant, len(group["images"])) for variant in variants}
    distinct = dict.fromkeys(filter(None, notes.values()))
    marks = {note: ascii_lowercase[i % 26] * (i // 26 + 1) for i, note in enumerate(distinct)}

    def table(name: str, caption: str, columns: Mapping[str, list[Cell | None]], *remarks: str) -> Iterator[Table]:
        columns = {heading: cells for heading, cells in columns.items() if any(cells)}
        rows = [
            Row(
                variant["name"],
                marks.get(notes[variant["name"]], ""),
                notes[variant["name"]],
                [Cell(str(variant["n"]), {"": variant["n"]}), *(cell or Cell(_NOTHING) for cell in cells)],
            )
            for variant, *cells in zip(variants, *columns.values(), strict=True)
            if any(cells)
        ]
        if rows:
            yield Table(prefix + name, caption, ["n", *columns], rows, list(filter(None, remarks)))

    def percentages(key: str, label: str | None = None) -> list[Cell | None]:
        sources = (each["metrics"] if label is None else each["per_class"][label] for each in variants)
        return [_average(source.get(key), 100, 1) for source in sources]

    averaged = "Mean ± sd over n runs, in %."
    scoring = f"{group['protocol']}. P, R and F1 are means over classes at IoU 0.5, at the score each run chose on val."
    for kind, title in KINDS.items():
        columns = {heading: percentages(f"{kind}_{rate}") for rate, heading in RATES.items()}
        yield from table(title.lower(), f"{title} on {where}. {averaged}", columns, scoring)
    columns = {"Accuracy": percentages("sex_accuracy"), "Undetermined or missed": percentages("sex_undetermined")}
    remark = "Accuracy is among the animals that were given a sex."
    yield from table("sex", f"The sex of each animal on {where}. {averaged}", columns, remark)
    caption = f"Gaps to {group['baseline']} on {where}, in points, with 95% paired bootstrap intervals."
    yield from table("gaps", caption, _gap_columns(variants), *_gap_remarks(variants))
    caption = "Size, speed and the cost of training. Mean ± sd over n runs."
    remark = "GFLOPs count two for each multiply-add, on a square input. Size is in float32." if group["speed"] else ""
    yield from table("cost", caption, _cost_columns(variants), remark, group["speed"])
    for kind, title in KINDS.items():
        for rate, name in (("mAP_50", "AP50"), ("mAP", "AP50-95")):
            columns = {label: percentages(f"{kind}_{rate}", label) for label in group["classes"]}
            caption = f"{title}: {name} of each class on {where}. {averaged}"
            yield from table(f"{title.lower()}_{name.lower()}", caption, columns)


def _note(variant: Values, folds: int) -> str:
    lacking = (
        f"Has only {variant['folds']} of the {folds} folds; its gaps use those." if variant["folds"] < folds else ""
    )
    return " ".join(filter(None, [variant["note"], lacking]))


def _average(average: Values | None, scale: float, digits: int) -> Cell | None:
    if average is None:
        return None
    mean, sd = average["mean"] * scale, None if average["sd"] is None else average["sd"] * scale
    return Cell(f"{mean:.{digits}f}" + ("" if sd is None else f" ± {sd:.{digits}f}"), {"": mean, " sd": sd})


def _gap_columns(variants: Sequence[Values]) -> dict[str, list[Cell | None]]:
    def cell(gap: Values | None) -> Cell | None:
        if gap is None:
            return None
        middle, low, high = (None if gap[key] is None else 100 * gap[key] for key in ("gap", "low", "high"))
        text = f"{middle:+z.1f}" + ("" if low is None else f" [{low:+.1f}, {high:+.1f}]")
        star = "*" if gap["verdict"] in ("higher", "lower") else ""
        return Cell(text.replace("-", "−") + star, {"": middle, " low": low, " high": high, " verdict": gap["verdict"]})

    columns = {heading: [cell(each["gaps"].get(key)) for each in variants] for key, heading in COMPARED.items()}
    return columns | {"Noise from": [_text(each["gaps"].get("bbox_mAP", {}).get("noise")) for each in variants]}


def _gap_remarks(variants: Sequence[Values]) -> Iterator[str]:
    kinds = {gap["noise"] for variant in variants for gap in variant["gaps"].values()}
    if kinds - {None}:
        yield "A star marks a gap that is more than noise: its interval leaves out 0."
    if "images only" in kinds:
        yield "With one run on each side, the noise between seeds is unknown, and the interval is too narrow by that."
    if None in kinds:
        yield "An interval needs the data, and the checkpoint of every run."


def _cost_columns(variants: Sequence[Values]) -> dict[str, list[Cell | None]]:
    def exact(key: str, scale: float, digits: int) -> list[Cell | None]:
        values = (each["cost"][key] * scale if key in each["cost"] else None for each in variants)
        return [None if value is None else Cell(f"{value:.{digits}f}", {"": value}) for value in values]

    def averaged(key: str, scale: float, digits: int) -> list[Cell | None]:
        return [_average(each["cost"].get(key), scale, digits) for each in variants]

    return {
        "Input (px)": exact("img_size", 1, 0),
        "Params (M)": exact("params", 1e-6, 2),
        "GFLOPs": exact("gflops", 1, 2),
        "Size (MB)": exact("size_mb", 1, 1),
        "FPS": exact("fps", 1, 1),
        "Training (min)": averaged("train_seconds", 1 / 60, 1),
        "Peak GPU memory (MB)": averaged("peak_gpu_memory_mb", 1, 0),
        "GPU use (%)": averaged("gpu_utilisation", 100, 0),
        "Trained on": [_text("; ".join(each["trained_on"])) for each in variants],
    }


def _text(text: str | None) -> Cell | None:
    return Cell(text, {"": text}) if text else None
