"""Runs here are copies of one trained run, with their cards, weights or stored scores changed."""

import csv
import json
import shutil
import subprocess
from dataclasses import replace
from statistics import mean, stdev

import pytest
from markdown_it import MarkdownIt

from crayfish_mm.cli import main
from crayfish_mm.config import load_config, override, save_config
from crayfish_mm.experiments.report import costs, report, scores, write
from crayfish_mm.experiments.report.latex import latex_document, latex_preamble, latex_table
from crayfish_mm.experiments.report.markup import markdown_table
from crayfish_mm.experiments.report.tables import Cell, Row, Table
from crayfish_mm.training.checkpoints import Checkpoint
from tests.toys import DHBC, write_toys

AWKWARD = ["a_b & 100% #1", "小龙虾 模型", "=1+1", "[x](y) *z* _w_ <b>|</b>", '\\input{x} ~^$5 `a` "b" -- é ą « α ≥ 🦞']
needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")


def compile_latex(folder):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "report.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1500:]
    assert "Missing character" not in (folder / "report.log").read_text(errors="replace")


def copy_run(source, folder, changes=None, blind=False):
    """A `blind` model is sure that there is no bar anywhere."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("last.ckpt", "overlays", "*.png"))
    checkpoint = Checkpoint.read(folder / "best.ckpt")
    weights, card = dict(checkpoint.weights), checkpoint.card
    for level in range(3 * blind):
        weights[f"box_head.classes.{level}.4.bias"][card.classes.index("bar")] = -100
    card = replace(card, config=override(card.config, changes or {}), run_id=str(folder))
    replace(checkpoint, weights=weights, card=card).write()


def stored_run(folder, score, changes=None, val="ab", instances=4, **stored):
    """A finished run without checkpoints, on the images a to f."""
    save_config(
        folder / "config.py", load_config(DHBC, {"data.root": "/cluster/photos", "note": None, **(changes or {})})
    )
    (folder / "split.json").write_text(json.dumps({"train": sorted(set("abcdef") - set(val)), "val": list(val)}))
    metrics = {"bbox_mAP": score, "threshold": 0.5, "images": len(val), "protocol": "COCO", "train_seconds": 120}
    per_class = {"claw": {"instances": instances, "bbox_mAP": score}}
    (folder / "metrics.json").write_text(json.dumps(metrics | {"per_class": per_class} | stored))


def by_name(group):
    return {variant["name"]: variant for variant in group["variants"]}


def read_csv(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def quickly(monkeypatch):
    monkeypatch.setattr(costs, "_SECONDS_EACH", 0)
    for name in ("plot_curves", "plot_speed", "plot_overlays"):
        monkeypatch.setattr(write, name, lambda *_: ())


@pytest.fixture(scope="module")
def sweep(toy_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    for seed in (0, 1):
        copy_run(toy_run, folder / f"base/seed{seed}", {"seed": seed, "note": None})
    copy_run(toy_run, folder / "blind/seed0", {"note": "Our head, 100%"}, blind=True)
    (folder / "blind/seed1").mkdir()
    shutil.copy(toy_run / "log.csv", folder / "blind/seed1")
    variants = {AWKWARD[1]: ["base/seed0", "base/seed1"], AWKWARD[0]: ["blind/seed0", "blind/seed1"], "x": ["x/seed0"]}
    (folder / "sweep.json").write_text(json.dumps({"version": 1, "variants": variants}))
    before = contents(folder)
    document = report([folder], out := tmp_path_factory.mktemp("report"))
    assert contents(folder) == before
    return folder, out, document


def test_a_sweep_becomes_tables_and_figures(sweep, toy_run, command):
    _, out, document = sweep
    (group,) = document["groups"]
    base, blind = group["variants"]
    stored, info = json.loads((toy_run / "metrics.json").read_text()), command("info", toy_run / "best.ckpt")
    for key in ("bbox_mAP", "segm_mAP_50", "segm_f1"):
        assert base["metrics"][key] == pytest.approx({"mean": stored[key], "sd": 0, "n": 2})
    assert [base["cost"][key] for key in ("params", "gflops")] == [info["params"], info["gflops"]]
    assert base["cost"]["fps"] > 0

    gap = blind["gaps"]["segm_mAP"]
    assert gap["gap"] == pytest.approx(blind["metrics"]["segm_mAP"]["mean"] - stored["segm_mAP"])
    assert gap["low"] < gap["gap"] < gap["high"] < 0
    assert (gap["verdict"], gap["noise"]) == ("lower", "images and seeds")
    row = read_csv(out / "tables/masks_ap50.csv")[1]
    assert (row["Model"], row["n"], row["bar"], row["Note"]) == (AWKWARD[0], "1", "0.0", "Our head, 100%")

    assert [each["run"] for each in document["left_out"]] == ["blind/seed1", "x/seed0"]
    page = (out / "report.md").read_text()
    assert "Left out: blind/seed1: failed, stopped or still running, after epoch 30" in page
    assert "<sup>a</sup> Our head, 100%" in page
    assert {"figures/curves.png", "figures/speed.png", "figures/overlays/6.jpg"} <= set(document["files"])
    assert all((out / name).stat().st_size for name in document["files"])


@needs_latex
def test_the_report_compiles(sweep):
    compile_latex(sweep[1])


def test_a_second_report_predicts_nothing_and_follows_the_baseline(sweep, tmp_path, monkeypatch, quickly, command):
    folder, _, first = sweep
    monkeypatch.setattr(scores, "detect_all", None)
    moved = shutil.copytree(folder, tmp_path / "moved")
    (group,) = command("report", moved, "--baseline", AWKWARD[0])["groups"]
    forth, back = first["groups"][0]["variants"][1]["gaps"]["segm_mAP"], group["variants"][0]["gaps"]["segm_mAP"]
    assert (back["low"], back["high"]) == pytest.approx((-forth["high"], -forth["low"]))
    assert (moved / "report" / "report.md").exists()


def test_overlays_mark_the_misses(sweep, tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr("crayfish_mm.experiments.report.plots.plot_panels", lambda path, rows: drawn.extend(rows))
    for name in ("plot_curves", "plot_speed"):
        monkeypatch.setattr(write, name, lambda *_: ())
    monkeypatch.setattr(write, "measure_costs", lambda *_: ({}, None))
    report([sweep[0]], tmp_path)
    labels, base, blind = drawn[-1]
    assert (labels.title, len(base.marks["missed"]), len(blind.marks["missed"])) == ("Labels", 0, 1)
    x, y = blind.marks["missed"].reshape(2, 2).mean(axis=0) * blind.photo.pixels.shape[1] / blind.photo.width
    red, _, blue = blind.photo.pixels[int(y), int(x)]
    assert red < 80 < 180 < blue  # The bar is blue.


def test_data_that_has_moved_or_is_absent(toy_run, toys, tmp_path, quickly, command, capsys):
    copy_run(toy_run, run := tmp_path / "run", {"data.root": "/cluster/toys"})
    absent = command("report", run)
    (variant,) = absent["groups"][0]["variants"]
    assert variant["metrics"]["segm_mAP"]["mean"] == json.loads((run / "metrics.json").read_text())["segm_mAP"]
    assert variant["cost"]["params"] > 0
    assert "overlays are left out" in absent["warnings"][0]
    assert "blank image" in absent["groups"][0]["speed"]

    other = write_toys(tmp_path / "other", 6, seed=5)
    for more, message in ((["--split", "test"], "give --data"), (["--data", other], "has 0 of the runs' 8 val images")):
        assert main(["report", str(run), *map(str, more)]) == 2
        assert message in capsys.readouterr().err

    on_test = command("report", run, "--split", "test", "--data", shutil.copytree(toys, tmp_path / "here"))
    expected = command("test", toy_run / "best.ckpt", "--split", "test")
    assert (on_test["warnings"], on_test["out"]) == ([], str(run / "report_test"))
    row = on_test["groups"][0]["variants"][0]["runs"][0]
    assert [row[key] for key in ("threshold", "segm_mAP")] == [expected["threshold"], expected["segm_mAP"]]


def test_plain_runs_become_variants_by_their_settings(tmp_path, command):
    values, gpu = [0.5, 0.6, 0.8], {"device": "H100", "peak_gpu_memory_mb": 900, "gpu_utilisation": 0.5}
    for seed, value in enumerate(values):
        stored_run(tmp_path / f"dhbc_n_seed{seed}", value, {"seed": seed}, sex_accuracy=value, **gpu)
    stored_run(tmp_path / "dhbc_n_seed9", 0.5)
    stored_run(tmp_path / "wide" / "seed0", 0.9, {"model.scale": "s"}, peak_gpu_memory_mb=None)
    document = command("report", tmp_path, tmp_path / "wide", "--out", out := tmp_path / "out")
    (group,) = document["groups"]
    assert {name: each["n"] for name, each in by_name(group).items()} == {"dhbc_n": 3, "wide": 1}
    assert "the settings and the seed of" in document["left_out"][0]["reason"]
    row = read_csv(out / "tables/boxes.csv")[0]
    assert (float(row["mAP50-95"]), float(row["mAP50-95 sd"])) == pytest.approx(
        (100 * mean(values), 100 * stdev(values))
    )
    assert "| dhbc_n | 3 | 63.3 ± 15.3 |" in (out / "tables/sex.md").read_text()
    assert "| dhbc_n | 3 | 2.0 ± 0.0 | 900 ± 0 | 50 ± 0 | H100 |" in (out / "tables/cost.md").read_text()
    assert "| wide | 1 | +26.7 |" in (out / "tables/gaps.md").read_text()

    command("report", tmp_path / "wide", "--out", out)
    assert not (out / "tables/gaps.md").exists()


def test_folds_are_paired_and_other_splits_kept_apart(tmp_path, command):
    for fold, (val, value) in enumerate({"ab": 0.2, "cd": 0.5, "ef": 0.8}.items()):
        changes = {"data.split.folds": 3, "data.split.fold": fold}
        stored_run(tmp_path / f"a_fold{fold}", value, changes, val, instances=fold + 1)
        if fold:
            stored_run(tmp_path / f"b_fold{fold}", value + 0.1, changes | {"model.scale": "s"}, val, instances=fold + 1)
    stored_run(tmp_path / "c_other_split", 0.9, {"model.scale": "m"}, val="ac")
    stored_run(tmp_path / "d_other_labels", 0.9, {"model.scale": "l"}, val="ac", instances=9)
    folded, *others = command("report", tmp_path)["groups"]
    assert [list(by_name(group)) for group in others] == [["c_other_split"], ["d_other_labels"]]
    gap = by_name(folded)["b"]["gaps"]["bbox_mAP"]
    assert (gap["gap"], gap["folds"], folded["images"]) == (pytest.approx(0.1), 2, [2, 2, 2])
    assert "Has only 2 of the 3 folds" in (tmp_path / "report/tables/group1_boxes.md").read_text()


def test_other_photographs_under_the_same_names_are_kept_apart(toy_run, tmp_path, monkeypatch, quickly):
    monkeypatch.setattr(write, "measure_costs", lambda *_: ({}, None))
    for seed in (0, 1):
        copy_run(toy_run, tmp_path / f"seed{seed}", {"seed": seed, "data.root": "/cluster/toys"})
    checkpoint = Checkpoint.read(tmp_path / "seed1" / "best.ckpt")
    first, second = checkpoint.card.images["train"][:2]
    checkpoint.card.images["train"][0] = first._replace(look=second.look)
    checkpoint.write()
    assert len(report([tmp_path])["groups"]) == 2


def test_mistakes_are_named(tmp_path, capsys):
    stored_run(tmp_path / "runs" / "dhbc", 0.5)
    stored_run(tmp_path / "cut", 0.5)
    (tmp_path / "cut" / "metrics.json").write_text('{"bbox_m')
    (tmp_path / "empty").mkdir()
    for arguments, message in (
        (["empty"], "found no sweep or work directory"),
        (["cut"], "cut: its metrics.json cannot be read"),
        (["runs", "--baseline", "dhcb"], "Did you mean 'dhbc'?"),
        (["runs", "--out", tmp_path / "runs" / "dhbc"], "holds a run's own results"),
    ):
        assert main(["report", str(tmp_path / arguments[0]), *map(str, arguments[1:])]) == 2
        assert message in capsys.readouterr().err


def awkward_table():
    rows = [Row(name, "abcde"[i], name, [Cell("−1.0 ± 2.0")] * len(AWKWARD)) for i, name in enumerate(AWKWARD)]
    return Table("names", " ".join(AWKWARD), AWKWARD, rows, AWKWARD)


def test_names_stay_text_in_markdown():
    tokens = MarkdownIt().enable("table").parse(markdown_table(awkward_table()))
    headings = [tokens[i + 1].children for i, token in enumerate(tokens) if token.type == "th_open"]
    assert [[(part.type, part.content) for part in each] for each in headings[1:]] == [[("text", n)] for n in AWKWARD]


@needs_latex
def test_any_name_compiles(tmp_path):
    every = "".join(map(chr, range(0x180)))
    table, document = latex_table(awkward_table()), latex_document(["table.tex"], [], [every])
    for name, text in {"table": table, "report": document, "preamble": latex_preamble(table + document)}.items():
        (tmp_path / f"{name}.tex").write_text(text, encoding="utf-8")
    compile_latex(tmp_path)
    assert r"a\_b \& 100\% \#1" in table
    assert "小龙虾 模型" in table
