import json

import numpy as np
import pytest
from PIL import Image

from crayfish_mm.cli import main
from crayfish_mm.data.formats import read_dataset
from crayfish_mm.data.sample.labels import part_shapes
from crayfish_mm.data.sample.varied import draw_varied_scene
from crayfish_mm.data.sample.varied.bodies import random_body

PARTS = {"cephalothorax", "abdomen", "claw", "walking_leg"}


def test_the_command_writes_a_folder_that_reads_and_is_called_synthetic(tmp_path):
    assert main(["data", "sample", "--varied", "--images", "6", "--out", str(out := tmp_path / "drawn")]) == 0
    assert set(read_dataset(out).classes) == PARTS
    assert "Synthetic" in (out / "README.txt").read_text()
    assert main(["data", "sample", "--varied", "--sex", "--out", str(tmp_path / "no")]) == 2


def test_a_scene_depends_only_on_its_seed_and_number():
    first, again, other = (draw_varied_scene(seed, 2) for seed in (5, 5, 6))
    assert np.array_equal(first.pixels, again.pixels)
    assert json.dumps(part_shapes(first)) == json.dumps(part_shapes(again))
    assert not np.array_equal(first.pixels, other.pixels)


def test_other_things_are_never_labelled_and_some_pictures_show_nothing_else(tmp_path):
    Image.new("RGB", (90, 60), (9, 200, 9)).save(ground := tmp_path / "ground.png")
    scenes = [draw_varied_scene(0, index, [ground]) for index in range(30)]
    labels = [{shape["label"] for shape in part_shapes(scene)} for scene in scenes]
    assert set().union(*labels) == PARTS
    assert any(scene.animals and not found for scene, found in zip(scenes, labels, strict=True))
    assert any((scene.pixels == (9, 200, 9)).all() for scene in scenes)


@pytest.mark.parametrize("seed", range(40))
def test_in_any_view_the_plates_of_a_leg_join_and_the_tail_lies_behind(seed):
    body = random_body(np.random.default_rng(seed)).mirrored()
    for leg in (part for part in body.parts if part.label == "walking_leg"):
        links = leg.plates[::-1]
        assert [link.joint for link in links] == pytest.approx([leg.joint, *(link.end for link in links[:-1])])
    assert body.spine[3].real < 0 < body.spine[0].real
