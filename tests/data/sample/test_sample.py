import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import read_image
from crayfish_mm.data import sample
from crayfish_mm.data.sample import locate, write_sample


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_files_have_what_labelme_needs(tmp_path):
    out = write_sample(tmp_path / "new" / "set", 3)
    assert "Synthetic" in (out / "README.txt").read_text()
    documents = [json.loads(path.read_text()) for path in out.glob("*.json")]
    assert len(documents) == 3
    for document in documents:
        photo = read_image(out / document["imagePath"])
        assert (document["imageWidth"], document["imageHeight"]) == (photo.width, photo.height) == (512, 384)
        assert document["imageData"] is None
        assert {shape["label"] for shape in document["shapes"]} == {"cephalothorax", "abdomen", "claw", "walking_leg"}
        for shape in document["shapes"]:
            points = np.array(shape["points"])
            assert shape["shape_type"] == "polygon"
            assert 3 <= len(points) <= 120
            assert (points >= 0).all() and (points <= [512, 384]).all()


def test_the_seed_alone_decides_the_pictures(tmp_path):
    first, again, other = (contents(write_sample(tmp_path / str(i), 3, seed)) for i, seed in enumerate((5, 5, 6)))
    assert first == again
    assert len({*first.values(), *other.values()}) == len(first) + len(other)


@pytest.mark.parametrize(("options", "message"), [({"images": 0}, "at least 1"), ({"seed": -1}, "seed")])
def test_bad_numbers_are_refused(tmp_path, options, message):
    with pytest.raises(CrayfishError, match=message):
        write_sample(tmp_path / "set", **options)
    assert not (tmp_path / "set").exists()


@pytest.mark.parametrize("out", [".", "notes.txt", "notes.txt/set"])
def test_existing_files_are_left_alone(tmp_path, out):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(CrayfishError, match=r"empty folder|cannot write"):
        write_sample(tmp_path / out, 1)
    assert contents(tmp_path) == {"notes.txt": b"mine"}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CRAYFISH_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


def test_other_names_and_existing_paths_are_not_drawn(cache):
    Path("sample").mkdir()
    assert [locate("sample"), locate("photos")] == [Path("sample"), Path("photos")]
    assert not cache.exists()


def test_callers_that_race_share_one_cached_set(cache, monkeypatch):
    both_drawing = Barrier(2, timeout=60)

    def draw(out, sex):
        both_drawing.wait()
        return write_sample(out, 1, sex=sex)

    monkeypatch.setattr(sample, "write_sample", draw)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(locate, ["sample-sex"] * 2)
    assert [first] == [second] == list(cache.iterdir())
    assert b'"cray"' in contents(first)["synthetic_0000.json"]
    both_drawing.abort()  # Any further drawing fails.
    assert locate("sample-sex") == first


def test_an_interrupted_drawing_leaves_nothing_cached(cache, monkeypatch):
    def draw(out):
        write_sample(out, 1)
        raise KeyboardInterrupt

    monkeypatch.setattr(sample, "write_sample", draw)
    with pytest.raises(KeyboardInterrupt):
        locate("sample")
    assert not list(cache.iterdir())


def test_importing_loads_no_drawing_libraries():
    code = "import sys, crayfish_mm.data.sample; sys.exit(bool({'numpy', 'cv2'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(sample.__file__).parents[3])
