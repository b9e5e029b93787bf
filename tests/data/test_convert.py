import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.data.convert import convert_dataset
from crayfish_mm.data.formats import read_dataset
from tests.data.labelled import boxes, labelme, mask_of, mask_shape, scan, shape, square, write

FORMATS = ("coco", "yolo", "labelme")


def contents(dataset):
    return [
        (record.split, each.label, mask_of(each.pieces, record.height, record.width).tobytes())
        for record in dataset.records
        for each in record.instances
    ]


@pytest.mark.parametrize("route", list(itertools.permutations(FORMATS, 2)))
@settings(max_examples=6)
@given(seed=st.integers(0, 2**32 - 1))
def test_labels_masks_and_splits_survive_any_two_conversions(tmp_path_factory, route, seed):
    folder, random = tmp_path_factory.mktemp("route"), np.random.default_rng(seed)
    for name in ("train/a.jpg", "val/b.png"):
        shapes = [
            shape("螯", (random.integers(0, 150, (5, 2)) / 5).tolist()),
            *(shape("=leg", square(int(x), 3, 5), group_id=0) for x in random.choice(35, 3, replace=False)),
            mask_shape(random.random((12, 15)) < 0.7, *random.integers(0, 15, 2).tolist(), label="no"),
        ]
        labelme(folder / "source" / name, shapes)
    labelme(folder / "source/test/empty.jpg", [])
    dataset = original = read_dataset(folder / "source")
    for to in route:
        convert_dataset(dataset, to, folder / to)
        dataset = read_dataset(folder / to)
        assert dataset.format == to
        assert sorted(contents(dataset)) == sorted(contents(original))
        assert len(dataset.records) == 3


@pytest.mark.parametrize("to", FORMATS)
def test_boxes_stay_boxes_and_turned_photographs_are_saved_upright(tmp_path, to):
    labelme(tmp_path / "in/a.jpg", [shape(points=[[1.5, 2], [20, 38]], kind="rectangle")], orientation=6)
    changes = convert_dataset(read_dataset(tmp_path / "in"), to, tmp_path / "out")
    dataset = read_dataset(tmp_path / "out")
    (record,) = dataset.records
    assert (boxes(dataset), record.instances[0].outlined, record.split) == ([("claw", [1.5, 2, 20, 38])], False, None)
    with Image.open(record.source) as image:
        assert (image.size, dict(image.getexif())) == ((30, 40), {})
    assert any("upright" in what for what in changes)


def test_pycocotools_reads_the_same_masks(tmp_path):
    labelme(tmp_path / "in/a.jpg", [shape(), mask_shape(~np.pad(np.ones((4, 4), bool), 3))])
    dataset = read_dataset(tmp_path / "in")
    convert_dataset(dataset, "coco", tmp_path / "out")
    referee = COCO(str(tmp_path / "out/annotations/all.json"))
    for annotation, instance in zip(referee.loadAnns([1, 2]), dataset.records[0].instances, strict=True):
        assert (referee.annToMask(annotation) == mask_of(instance.pieces)).all()
    assert (tmp_path / "out/images" / referee.imgs[1]["file_name"]).read_bytes() == (tmp_path / "in/a.jpg").read_bytes()


def test_what_yolo_cannot_hold_is_counted(tmp_path):
    ring = mask_shape(~np.pad(np.ones((4, 4), bool), 3))
    pieces = [shape(points=square(x, 20, 4), group_id=1) for x in (1, 9)]
    labelme(tmp_path / "in/train/a.jpg", [ring, *pieces, shape("__ignore__"), shape(difficult=True)])
    changes = convert_dataset(read_dataset(tmp_path / "in"), "yolo", tmp_path / "out")
    found = {word: number for what, number in changes.items() for word in ("holes", "pieces", "crowd") if word in what}
    assert (found, len(changes)) == ({"holes": 1, "pieces": 1, "crowd": 2}, 3)


@pytest.mark.parametrize("to", ["coco", "labelme"])
def test_ignored_regions_survive(tmp_path, to):
    labelme(tmp_path / "in/a.jpg", [shape("__ignore__"), shape(difficult=True)])
    convert_dataset(read_dataset(tmp_path / "in"), to, tmp_path / "out")
    instances = read_dataset(tmp_path / "out").records[0].instances
    assert [(each.label, each.crowd) for each in instances] == [(None, True), ("claw", True)]


def test_claws_kept_apart_by_animal_are_not_merged_by_the_next_reader(tmp_path):
    labelme(tmp_path / "in/a.jpg", [shape(points=square(x, 1, 9), group_id=4) for x in (1, 20)])
    convert_dataset(scan(tmp_path / "in", group_id="animal"), "labelme", tmp_path / "out")
    assert [each.animal for each in read_dataset(tmp_path / "out").records[0].instances] == [4, 4]


@pytest.mark.parametrize("to", FORMATS)
def test_images_of_one_name_stay_distinct(tmp_path, to):
    names = ("train/a.jpg", "val/a.jpg", "train/monday/a.jpg", "train/a.b.jpg")
    for name, label in zip(names, ("claw", "leg", "tail", "head"), strict=True):
        labelme(tmp_path / "in" / name, [shape(label)])
    original = read_dataset(tmp_path / "in")
    convert_dataset(original, to, tmp_path / "out")
    before, after = (
        {(each.instances[0].label, each.split, each.source.read_bytes()) for each in dataset.records}
        for dataset in (original, read_dataset(tmp_path / "out"))
    )
    assert before == after


def test_a_folder_in_use_is_not_written_to(tmp_path):
    labelme(tmp_path / "in/a.jpg")
    write(tmp_path / "out/a.json", "corrected by hand")
    with pytest.raises(CrayfishError, match="not empty"):
        convert_dataset(read_dataset(tmp_path / "in"), "labelme", tmp_path / "out")
