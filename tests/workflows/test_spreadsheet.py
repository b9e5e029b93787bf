"""From labelled photographs to the lab's spreadsheet, through the commands."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

from crayfish_mm.animals.markers import DICTIONARY
from crayfish_mm.cli import main
from crayfish_mm.data.sample.labels import write_labelled


def box(label, x1, y1, x2, y2):
    return dict(label=label, shape_type="polygon", points=[[x1, y1], [x2, y1], [x2, y2], [x1, y2]])


def ruler(label, pixels):
    return dict(label=label, shape_type="line", points=[[10, 380], [10 + pixels, 380]])


def picture(path, *shapes, marker=0):
    pixels = np.full((400, 640, 3), 230, np.uint8)
    if marker:
        pixels[20 : 20 + marker, 20 : 20 + marker] = DICTIONARY.generateImageMarker(3, marker)[..., None]
    write_labelled(path, pixels, shapes)


def run(*words):
    return main(list(map(str, words)))


def measured(folder, *options):
    out = folder.parent / "out"
    assert run("measure", folder, "--out", out, *options) == 0
    return pd.read_csv(out / "animals.csv", dtype={"doubts": str}).fillna({"doubts": ""})


def fish(y, tail=True):
    parts = [
        box("head", 100, y, 160, y + 40),
        box("body", 161, y, 320, y + 40),
        box("Dorsal fin", 200, y + 40, 240, y + 50),
    ]
    return parts + [box("tail", 320, y, 380, y + 40)] * tail


def crayfish(x, y=250):
    return [box("cephalothorax", x, y - 24, x + 100, y + 24), box("abdomen", x - 90, y - 20, x, y + 20)]


def test_each_photograph_has_its_own_scale_or_none(tmp_path, capsys):
    for name, marker in (("a", 120), ("b", 0), ("c", 60)):
        picture(tmp_path / "p" / f"{name}.jpg", box("shrimp", 150, 150, 390, 180), marker=marker)
    table = measured(tmp_path / "p", "--marker-mm", 40)
    assert table["length"].tolist() == pytest.approx([80, np.nan, 160], rel=0.015, nan_ok=True)
    assert table["area"].tolist() == pytest.approx([800, np.nan, 3200], rel=0.02, nan_ok=True)
    assert (table["unit"].tolist(), table["doubts"][1]) == (["mm"] * 3, "no marker")
    assert "b.jpg, have no sizes: no marker" in capsys.readouterr().err


def test_a_marker_is_no_animal(tmp_path):
    picture(tmp_path / "p" / "a.jpg", box("abdomen", 25, 25, 130, 120), *crayfish(300), marker=120)
    assert measured(tmp_path / "p", "--marker-mm", 40)["doubts"].tolist() == [""]


def test_a_ruler_or_a_sheet_gives_the_scale(tmp_path):
    rulers = {"a": [ruler("Ruler 5 cm", 100)], "b": [ruler("ruler", 100)], "c": []}
    for name, lines in rulers.items():
        picture(tmp_path / "p" / f"{name}.jpg", box("shrimp", 150, 150, 390, 180), *lines)
    (sheet := tmp_path / "s.csv").write_text("photo;scale (px/mm)\na.jpg;2,0\nother/c.jpg;3\nB;4\n")
    for options, lengths in [
        (["--ruler"], [120, np.nan, np.nan]),
        (["--ruler", 25], [120, 60, np.nan]),
        (["--scale-sheet", sheet, "--scale-column", "scale"], [120, 60, np.nan]),
    ]:
        assert measured(tmp_path / "p", *options)["length"].tolist() == pytest.approx(lengths, rel=0.01, nan_ok=True)


def test_the_parts_of_fish_are_joined_by_contact(tmp_path):
    picture(tmp_path / "p" / "a.jpg", *fish(50), *fish(102), *fish(300, tail=False))
    table = measured(tmp_path / "p")
    assert table["length"].tolist() == pytest.approx([280, 280, np.nan], rel=0.015, nan_ok=True)
    assert (table["doubts"].tolist(), table["area_of_Dorsal fin"].tolist()) == (["", "", "no tail"], [400] * 3)
    assert measured(tmp_path / "p", "--anatomy", "head, body")["length"].tolist() == pytest.approx([220] * 3, rel=0.015)
    assert len(measured(tmp_path / "p", "--anatomy", "whole")) == 11


def test_views_from_above_and_below_share_a_row(tmp_path):
    picture(tmp_path / "p" / "A1_below.jpg", *crayfish(300), box("male", 305, 240, 325, 260))
    picture(tmp_path / "p" / "A1_top.jpg", *crayfish(200))
    picture(tmp_path / "p" / "A2_below.jpg", *crayfish(300), box("female", 305, 240, 325, 260))
    picture(tmp_path / "p" / "A3_top.jpg", *crayfish(200))
    (grades := tmp_path / "g.yaml").write_text(
        "grades:\n- {grade: breeder, sex: Female, length: {min: 90}}\n- grade: food"
    )
    table = measured(tmp_path / "p", "--views", "(.+)_", "--mm-per-pixel", 0.5, "--grades", grades)
    assert table[["animal", "sex", "views", "grade"]].to_numpy().tolist() == [
        ["A1", "male", 2, "food"],
        ["A2", "female", 1, "breeder"],
        ["A3", "undetermined", 1, "check"],
    ]
    assert table["image"][0].endswith("A1_top.jpg")
    assert (table["length"][0], table["carapace_width"][0]) == pytest.approx((95, 24), abs=0.5)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("lenght: {min: 3}", "length"),
        ("length: {min: 3}", "is in mm, but the animals are in px"),
        ("score: {over: 3}", "over"),
        ("left_claw: absent", "present or missing"),
        ("box: {min: 3}", "is a list"),
        ("score: high", "a band such as"),
    ],
)
def test_a_bad_rule_is_refused(tmp_path, capsys, rule, cause):
    picture(tmp_path / "p" / "a.jpg", *crayfish(300))
    (grades := tmp_path / "g.yaml").write_text(f"grades:\n- grade: a\n  {rule}")
    assert run("measure", tmp_path / "p", "--out", tmp_path / "out", "--grades", grades) == 2
    assert cause in capsys.readouterr().err


def test_names_stay_text_in_the_workbook_and_the_page(tmp_path):
    picture(tmp_path / "p" / "=1+1<i>.jpg", box("<script>", 0, 150, 390, 180))
    measured(tmp_path / "p")
    header, row = openpyxl.load_workbook(tmp_path / "out" / "animals.xlsx").active.rows
    cells = {name.value: cell for name, cell in zip(header, row, strict=True)}
    assert (cells["animal"].value, cells["animal"].data_type, cells["length"].data_type) == ("=1+1<i>.jpg#1", "s", "n")
    page = (tmp_path / "out" / "animals.html").read_text()
    assert "=1+1&lt;i&gt;.jpg#1" in page and "<script>" not in page and page.count("data:image/jpeg") == 1


def test_fit_estimate_and_agree(tmp_path, capsys):
    rng, rows = np.random.default_rng(0), ["Pond 3", "Photo;Weight (g);TL (cm)"]
    for number, length in enumerate(range(200, 360, 10)):
        picture(tmp_path / "p" / f"{number:02d}.jpg", box("shrimp", 100, 100, 100 + length, 100 + length / 8))
        rows.append(f"{number};{1e-6 * length**3 * rng.lognormal(0, 0.02):.2f};{length / 20 + 0.1}".replace(".", ","))
    picture(tmp_path / "p" / "14.jpg", box("shrimp", 100, 100, 400, 140), box("shrimp", 100, 200, 400, 240))
    (sheet := tmp_path / "lab.csv").write_text("\n".join([*rows, "15;3;3", "99;1;1"]))
    measured(tmp_path / "p", "--mm-per-pixel", 0.5)
    table, formula = tmp_path / "out" / "animals.csv", tmp_path / "weight.json"
    capsys.readouterr()

    assert run("fit", table, "--sheet", sheet, "--column", "weight", "--out", formula, "--json") == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["validation"]["animals"], found["value_unit"]) == (14, "g")
    assert found["validation"]["mean_relative_error"] < 0.03
    assert found["left_out"] == {
        "animals that share a row with another": ["14.jpg#1 (row 17)", "14.jpg#2 (row 17)"],
        "animals with rows that differ": ["15.jpg#1 (rows 18, 19)"],
        "rows of the sheet with no animal": ["row 20 (99)"],
    }
    assert run("fit", table, "--sheet", sheet, "--column", "weight", "--out", sheet) == 2

    assert run("agree", table, "--sheet", sheet, "--pair", "length=TL", "--out", tmp_path / "a", "--json") == 0
    (pair,) = json.loads(capsys.readouterr().out)["pairs"]
    assert (pair["unit"], pair["bias"]) == ("mm", pytest.approx(-1, abs=0.7))
    assert (tmp_path / "a" / "length.pdf").read_bytes().startswith(b"%PDF")

    picture(tmp_path / "q" / "new.jpg", box("shrimp", 50, 50, 350, 87.5), box("shrimp", 50, 200, 550, 262.5))
    usual, giant = measured(tmp_path / "q", "--mm-per-pixel", 0.5, "--estimate", formula).itertuples()
    assert 24 < usual.weight_low < 27 < usual.weight_high < 30
    assert (usual.doubts, giant.doubts) == ("", "outside the range of weight")
    assert run("measure", tmp_path / "q", "--out", tmp_path / "px", "--estimate", formula) == 2
    assert "fitted in mm, but the animals are in px" in capsys.readouterr().err


def test_sexes_are_compared_in_any_spelling(tmp_path, capsys):
    ours = "".join(
        f"{n}.jpg#1,{n}.jpg,,px,,{sex}\n" for n, sex in enumerate(["female", "male", "male", "undetermined"])
    )
    (table := tmp_path / "animals.csv").write_text("animal,image,doubts,unit,length,sex\n" + ours)
    (sheet := tmp_path / "lab.csv").write_text("photo,Sex\n0,F\n1,雄\n2,♀\n3,m\n", encoding="utf-8")
    assert run("agree", table, "--sheet", sheet, "--pair", "sex=Sex", "--out", tmp_path / "a", "--json") == 0
    (pair,) = json.loads(capsys.readouterr().out)["pairs"]
    assert (pair["answered"], pair["kappa"]) == (3, pytest.approx(0.4))
