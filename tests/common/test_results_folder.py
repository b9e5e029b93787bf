import errno
import json
import subprocess
import sys
from pathlib import Path

import pytest

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.results_folder import replacing_results
from crayfish_mm.common.staging import new_folder

FIRST = {"a.csv": "1", "b.csv": "1", "overlays/x.jpg": "1", "overlays/deep/y.jpg": "1"}
SECOND = {"a.csv": "2", "overlays/x.jpg": "2", "overlays/z.jpg": "2"}


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def run(out, files, command="predict", **options):
    with replacing_results(out, command, **options) as results:
        fill(results.folder, files)
    return results


def visible(out):
    files = {path.relative_to(out).as_posix(): path for path in out.rglob("*") if path.is_file()}
    return {name: path.read_text() for name, path in files.items() if not name.startswith(".") and "/." not in name}


def test_a_run_replaces_all_of_the_last_one_and_nothing_else(tmp_path):
    own = {"notes.txt": "mine", "overlays/mine.jpg": "mine"}
    fill(tmp_path, own)
    run(tmp_path, FIRST)
    run(tmp_path, {"metrics.json": "other"}, command="test")
    assert run(tmp_path, SECOND).earlier is None
    assert visible(tmp_path) == SECOND | own | {"metrics.json": "other"}
    assert not (tmp_path / "overlays/deep").exists()
    assert not list(tmp_path.glob(".partial*"))


@pytest.mark.parametrize("name", ["a.csv", "overlays/x.jpg", "overlays"])
def test_the_users_file_is_never_overwritten(name, tmp_path):
    fill(tmp_path, {name: "mine"})
    with pytest.raises(CrayfishError, match=f"{Path(name).name}: is in the way"):
        run(tmp_path, FIRST)
    with pytest.raises(CrayfishError, match="is in the way"), replacing_results(tmp_path, "predict", FIRST):
        pytest.fail("the work began")
    assert visible(tmp_path) == {name: "mine"}


@pytest.mark.parametrize("name", ["a.csv", "b.csv"])
def test_a_changed_result_is_neither_replaced_nor_removed(name, tmp_path):
    run(tmp_path, FIRST)
    with pytest.raises(CrayfishError, match=f"{name}: was changed"), replacing_results(tmp_path, "predict") as results:
        fill(results.folder, SECOND)
        fill(tmp_path, {name: "edited during the run"})
    assert visible(tmp_path) == FIRST | {name: "edited during the run"}
    assert visible(run(tmp_path, SECOND, keep_earlier=True).earlier) == FIRST | {name: "edited during the run"}


def test_results_without_a_list_are_kept(tmp_path):
    fill(tmp_path, {"a.csv": "old", "c.csv": "old", "notes.txt": "mine"})
    run(tmp_path, SECOND, find_unlisted=lambda out: out.glob("*.csv"))
    assert visible(tmp_path) == SECOND | {"earlier/1/a.csv": "old", "earlier/1/c.csv": "old", "notes.txt": "mine"}


def test_a_list_cannot_name_files_elsewhere(tmp_path):
    run(tmp_path / "other", FIRST)
    listed = json.loads((tmp_path / "other/.crayfish-predict.json").read_text())["sha256"]
    fill(tmp_path, {"out/.crayfish-predict.json": json.dumps({"sha256": {"../other/a.csv": listed["a.csv"]}})})
    run(tmp_path / "out", SECOND)
    assert visible(tmp_path / "other") == FIRST


def test_a_full_disk_is_named_and_changes_nothing(tmp_path):
    run(tmp_path, FIRST)
    full = pytest.raises(CrayfishError, match=f"{tmp_path.name}: cannot be written: No space left")
    with full, replacing_results(tmp_path, "predict") as results:
        fill(results.folder, SECOND)
        raise OSError(errno.ENOSPC, "full")
    assert visible(tmp_path) == FIRST
    assert not list(tmp_path.glob(".partial*"))


@pytest.mark.parametrize("failing", range(9))
def test_a_file_that_cannot_be_moved_leaves_the_last_run(failing, tmp_path, monkeypatch):
    run(tmp_path, FIRST)
    rename, calls = Path.rename, iter(range(99))

    def locked(path, target):
        if next(calls) == failing:
            raise PermissionError(errno.EACCES, "open in Excel")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", locked)
    with pytest.raises(PermissionError):
        run(tmp_path, SECOND)
    assert visible(tmp_path) == FIRST
    run(tmp_path, SECOND)
    assert visible(tmp_path) == SECOND


KILLED = """
import os, sys
from pathlib import Path
from crayfish_mm.common.results_folder import replacing_results
rename, calls, last = Path.rename, iter(range(99)), int(sys.argv[2])
Path.rename = lambda *paths: os._exit(9) if next(calls) == last else rename(*paths)
with replacing_results(Path(sys.argv[1]), "predict") as results:
    for name in ("a.csv", "c.csv"):
        (results.folder / name).write_text("2")
    if last < 0:
        os._exit(9)
"""


@pytest.mark.parametrize("moves", [-1, 2, 6])
def test_a_kill_never_mixes_runs_and_the_next_run_tidies_up(moves, tmp_path):
    run(tmp_path, FIRST)
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path, str(moves)]).returncode == 9
    assert len(set(visible(tmp_path).values())) <= 1
    with replacing_results(tmp_path, "predict"):
        assert visible(tmp_path) == (FIRST if moves < 0 else {"a.csv": "2", "c.csv": "2"})
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_of_two_runs_at_once_the_last_to_end_stays_whole(tmp_path):
    with replacing_results(tmp_path, "predict") as results:
        fill(results.folder, FIRST)
        run(tmp_path, SECOND)
    assert visible(tmp_path) == FIRST


def test_a_new_folder_is_whole_or_absent(tmp_path):
    with pytest.raises(KeyboardInterrupt), new_folder(tmp_path / "out") as made:
        fill(made, FIRST)
        raise KeyboardInterrupt
    assert not (tmp_path / "out").exists()
    fill(tmp_path / "out", {".partial-0123abcd/new/a.csv": "left by a kill"})
    with new_folder(tmp_path / "out") as made:
        fill(made, FIRST)
    assert visible(tmp_path / "out") == FIRST
    with pytest.raises(CrayfishError, match="not empty"), new_folder(tmp_path / "out"):
        pytest.fail("the work began")
