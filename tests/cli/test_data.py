import json
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from crayfish_mm.cli import main
from tests.data.labelled import labelme, shape, snapshot, square, write_image

SCRIPT = "<script>alert(1)</script>"


@pytest.fixture
def folder(tmp_path):
    for number in range(10):
        labelme(tmp_path / "data" / f"{number}.jpg", [shape(points=square(2, 2, 10)), shape("螯")])
    return tmp_path / "data"


def run(capsys, *arguments):
    assert main(["data", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_check_lists_errors_and_still_exits_0(folder, capsys):
    labelme(folder / "empty.jpg", [])
    labelme(folder / "bad.jpg", [shape(kind="star"), shape(points=square(1, 1, 0.5))])
    labelme(folder / "box.jpg", [shape(points=[[1, 1], [9, 9]], kind="rectangle")])
    write_image(folder / "new.jpg")
    document = run(capsys, "check", folder, "--aliases", "螯=claw")
    assert [document[key] for key in ("images", "instances", "empty", "unlabelled")] == [13, {"claw": 22}, 1, 1]
    assert document["sizes"]["claw"]["max"] == 160
    assert {
        (each["file"], each["shape"], each["kind"]) for each in document["problems"] if each["level"] != "note"
    } == {
        ("bad.json", "shape 1", "bad-shape"),
        ("bad.json", "shape 2", "odd-size"),
        ("box.json", "shape 1", "box-among-outlines"),
        ("new.jpg", None, "unlabelled"),
    }


def test_the_page_replaces_only_an_earlier_one(folder, tmp_path, capsys):
    page = tmp_path / "index.html"
    page.write_text("<title>Our lab</title>")
    assert main(["data", "check", str(folder), "--out", str(page)]) == 2
    assert page.read_text() == "<title>Our lab</title>"
    page.unlink()
    assert run(capsys, "check", folder, "--out", page) == run(capsys, "check", folder, "--out", page)


def test_the_page_is_self_contained_and_users_text_stays_text(folder, capsys):
    labelme(folder / '"><img src=x>.jpg', [shape(SCRIPT), shape(SCRIPT, kind="line"), shape("=1+1")])
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, values: tags.append((tag, dict(values))), texts.append
    parser.feed(Path(run(capsys, "check", folder, "--pictures", 4)["page"]).read_text(encoding="utf-8"))
    assert {SCRIPT, "=1+1", "螯"} <= set(texts)
    assert any("data:font/otf" in text for text in texts)
    assert "script" not in dict(tags)
    assert [values["src"][:15] for _, values in tags if "src" in values] == ["data:image/jpeg"] * 4
    assert all(values["href"].startswith("#") for _, values in tags if "href" in values)


def test_no_command_touches_the_data(folder, tmp_path, capsys):
    before = snapshot(folder)
    run(capsys, "check", folder)
    assert list(run(capsys, "split", folder, "--out", tmp_path / "s.json", "--ratios", "8:1:1")["files"].values()) == [
        {"train": 8, "val": 1, "test": 1}
    ]
    for to in ("coco", "yolo", "labelme"):
        run(capsys, "convert", folder, "--to", to, "--out", tmp_path / to, "--split", tmp_path / "s.json")
        assert run(capsys, "check", tmp_path / to, "--pictures", 0)["splits"]["train"]["images"] == 8
    for verb in (["check"], ["split"], ["convert", "--to", "coco"]):
        assert main(["data", *verb, str(folder), "--out", str(folder / "0.json")]) == 2
    assert snapshot(folder) == before


def test_a_split_does_not_replace_a_file_of_another_kind(folder, tmp_path, capsys):
    labels = labelme(tmp_path / "other" / "a.jpg")
    assert main(["data", "split", str(folder), "--out", str(labels)]) == 2
    assert "shapes" in labels.read_text()
    for _ in range(2):
        run(capsys, "split", folder, "--out", tmp_path / "s.json")


def test_folds_are_written_a_file_each(folder, tmp_path, capsys):
    run(capsys, "split", folder, "--out", tmp_path / "cv.json", "--folds", 3)
    assert (
        len({name for fold in range(3) for name in json.loads((tmp_path / f"cv-{fold}.json").read_text())["val"]}) == 9
    )


def test_the_sample_is_drawn(tmp_path, capsys):
    assert main(["data", "sample", "--out", str(tmp_path / "s"), "--images", "1", "--sex"]) == 0
    capsys.readouterr()
    assert "cray" in run(capsys, "check", tmp_path / "s")["instances"]


def test_checking_needs_no_training_stack(folder):
    code = "import sys; from crayfish_mm.cli import main; assert main(sys.argv[1:]) == 0; print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code, "data", "check", folder], text=True)
    assert not {"torch", "mmengine", "matplotlib"} & set(printed.split())
