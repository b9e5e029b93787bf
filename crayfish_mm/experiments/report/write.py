"""The report from start to finish."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.common.files import replacing, write_csv, write_json
from crayfish_mm.common.notices import progress_bar
from crayfish_mm.common.results_folder import replacing_results
from crayfish_mm.common.text import read_json
from crayfish_mm.experiments.report.costs import measure_costs
from crayfish_mm.experiments.report.groups import Group, find_groups, find_variants
from crayfish_mm.experiments.report.latex import latex_document, latex_preamble, latex_table
from crayfish_mm.experiments.report.markup import markdown_table, markdown_text, terminal_table, write_csv_table
from crayfish_mm.experiments.report.plots import plot_curves, plot_overlays, plot_speed
from crayfish_mm.experiments.report.runs import Run, find_runs, is_run
from crayfish_mm.experiments.report.scores import DataFinder, score_run
from crayfish_mm.experiments.report.summary import summarise
from crayfish_mm.experiments.report.tables import Table, group_tables
from crayfish_mm.training.hardware import pick_device


def report(
    folders: Sequence[Path],
    out: Path | None = None,
    split: str = "val",
    baseline: str | None = None,
    data: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> dict[str, Any]:
    """Write the tables and figures of the runs in `folders`, print the main tables, and return report.json's content.

    Args:
        folders: Sweeps, work directories, or folders of either.
        out: By default `report` (for test, `report_test`) in the one folder or, for several, in the current one.
        baseline: The name of the variant that gaps are measured from. By default, the first.
        data: Where the runs' data is now.
    """
    out = out or (Path() if folders[1:] else folders[0]) / ("report" if split == "val" else f"report_{split}")
    if is_run(out):
        raise CrayfishError(f"{out} holds a run's own results; give another --out, such as {out / 'report'}")
    pick_device(device)
    runs = find_runs(folders)
    variants = find_variants(runs)
    if baseline is not None and baseline not in (names := [variant.name for variant in variants]):
        raise CrayfishError(f"no variant is named {baseline!r}. {suggest(baseline, names)}")
    groups = find_groups(variants)
    warnings = list(_score(groups, split, data, device, precision))
    if not (groups := [group for group in groups if group.runs]):
        raise CrayfishError("\n  ".join(["there is no run to report:", *warnings, *_left_out(runs)[:10]]))
    if groups[1:]:
        warnings.append(
            f"The runs differ in their images, labels or split, so they are reported in {len(groups)} groups."
        )

    with replacing_results(out, "report", find_unlisted=_unlisted_report) as results:
        folder = results.folder
        summaries, tables, figures = [], list[list[Table]](), list[list[tuple[Path, str]]]()
        for number, group in enumerate(groups, 1):
            prefix, members = f"group{number}_" if groups[1:] else "", group.members(variants)
            wanted = variants[0].name if baseline is None else baseline
            base = next((variant for variant in members if variant.name == wanted), members[0])
            if base.name != wanted and members[1:]:
                where = f" in group {number}" if groups[1:] else ""
                warnings.append(f"{wanted} has no finished run{where}, so gaps are measured from {base.name}.")
            costs, speed = measure_costs(members, group.folds[0].records, device, precision)
            summaries.append(summary := summarise(group, members, base, costs) | {"speed": speed})
            tables.append(list(group_tables(summary, split, prefix)))
            curves = plot_curves(folder / "figures" / f"{prefix}curves.png", members)
            speeds = plot_speed(folder / "figures" / f"{prefix}speed.png", summary)
            figures.append([*curves, *speeds, *plot_overlays(folder / "figures" / f"{prefix}overlays", group, members)])
        warnings += [f"{run.label}: {warning}" for run in runs for warning in dict.fromkeys(run.warnings)]

        remarks = [*warnings, *(f"Left out: {line}" for line in _left_out(runs))]
        files = [*_write_texts(folder, tables, figures, remarks), _write_runs(folder, summaries)]
        files += [path for each in figures for path, _ in each]
        files += sorted((folder / "figures").glob("*.pdf"))
        document: dict[str, Any] = {
            "out": str(out),
            "split": split,
            "groups": summaries,
            "left_out": [
                {"run": run.label, "variant": run.variant, "reason": run.left_out} for run in runs if run.left_out
            ],
            "warnings": warnings,
            "files": [path.relative_to(folder).as_posix() for path in files],
        }
        write_json(folder / "report.json", document | {"out": out.name})
    shown = [terminal_table(table) for each in tables for table in each if "_ap50" not in table.name]
    print("\n\n".join(filter(None, [*shown, "\n".join(remarks), f"Tables and figures: {out / 'report.md'}"])))
    return document


def _score(groups: Sequence[Group], split: str, data: str | Path | None, device: str, precision: str) -> Iterator[str]:
    """Score every run, and yield a warning for each data set that is not at hand."""
    finder, folds = DataFinder(data, split), [fold for group in groups for fold in group.folds]
    reasons = list(dict.fromkeys(filter(None, [finder.find(fold) for fold in folds])))
    if data and reasons and not finder.used_data:
        raise CrayfishError(f"--data is not the runs' data: {reasons[0]}")
    if data and folds and not finder.used_data:
        yield f"{data} does not hold the runs' images; they were found where the runs had them."
    for reason in reasons:
        lost = " Scores are those of metrics.json; intervals and overlays are left out." if split == "val" else ""
        yield f"Some runs could not be scored ({reason}).{lost} If the data has moved, give --data."
    for change in dict.fromkeys(finder.changes):
        yield f"Since some runs were trained, {change}. They learnt the old labels, and are scored against the new."
    jobs = [(run, fold.records) for fold in folds for run in fold.runs]
    for run, records in progress_bar(jobs, desc="Scoring", unit="run"):
        score_run(run, records, split, device, precision)


def _left_out(runs: Sequence[Run]) -> list[str]:
    return [f"{run.label}: {run.left_out}" for run in runs if run.left_out]


def _write_texts(
    out: Path, tables: Sequence[Sequence[Table]], figures: Sequence[Sequence[tuple[Path, str]]], remarks: Sequence[str]
) -> Iterator[Path]:
    texts: dict[str, str] = {}
    page = ["# Report\n", "".join(f"- {markdown_text(remark)}\n" for remark in remarks)]
    shown = [[(path.relative_to(out).as_posix(), caption) for path, caption in each] for each in figures]
    for number, (own_tables, own_figures) in enumerate(zip(tables, shown, strict=True), 1):
        page += [f"## Group {number}\n"] if tables[1:] else []
        for table in own_tables:
            texts |= {f"tables/{table.name}.md": markdown_table(table), f"tables/{table.name}.tex": latex_table(table)}
            page.append(texts[f"tables/{table.name}.md"])
            write_csv_table(path := out / "tables" / f"{table.name}.csv", table)
            yield path
        page += [f"![]({name})\n\n{markdown_text(caption)}\n" for name, caption in own_figures]
    inputs = [name for name in texts if name.endswith(".tex")]
    texts["report.tex"] = latex_document(inputs, [figure for each in shown for figure in each], remarks)
    texts["preamble.tex"] = latex_preamble("".join(texts[name] for name in (*inputs, "report.tex")))
    texts["report.md"] = "\n".join(filter(None, page))
    for name, text in texts.items():
        with replacing(out / name) as partial:
            partial.write_text(text, encoding="utf-8", errors="replace")
        yield out / name


def _write_runs(out: Path, summaries: Sequence[Mapping[str, Any]]) -> Path:
    """A row for each run, for a reader's own statistics."""
    rows = [
        {"group": number, "variant": variant["name"], **run}
        for number, summary in enumerate(summaries, 1)
        for variant in summary["variants"]
        for run in variant["runs"]
    ]
    columns = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    write_csv(path := out / "tables" / "runs.csv", columns, ([row[key] for key in columns] for row in rows))
    return path


def _unlisted_report(out: Path) -> list[Path]:
    """The files of a report by version 0.2.0. Left beside the new tables, one could end up in the paper."""
    with suppress(ValueError, OSError, KeyError, TypeError):
        files = [out / name for name in [*read_json(out / "report.json")["files"], "report.json"]]
        return [path for path in files if path.is_file() and path.resolve().is_relative_to(out.resolve())]
    return []
