"""What holds for every format: recognition, findings, limits, and the public data sets."""

import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.text import MAX_JSON_BYTES, MAX_POINTS
from crayfish_mm.data.formats import read_dataset
from tests.data.labelled import coco, kinds, labelme, scan, shape, write, write_image


def test_one_pass_finds_every_problem(tmp_path):
    labelme(tmp_path / "good.jpg")
    labelme(tmp_path / "empty.jpg", [])
    labelme(tmp_path / "shapes.jpg", [shape(points=[[1, None]]), shape(), shape(kind="star"), 7])
    labelme(tmp_path / "cut.jpg").write_text('{"shapes": [')
    labelme(tmp_path / "torn.jpg").with_suffix(".jpg").write_bytes(b"\xff\xd8")
    labelme(tmp_path / "gone.jpg").with_suffix(".jpg").unlink()
    write_image(tmp_path / "new.jpg")
    write(tmp_path / "settings.json", {"unrelated": True})
    dataset = scan(tmp_path)
    assert {(each.file, each.shape, each.kind) for each in dataset.problems} == {
        *(("shapes.json", f"shape {number}", "bad-shape") for number in (1, 3, 4)),
        ("cut.json", None, "bad-file"),
        ("torn.jpg", None, "bad-image"),
        ("gone.json", None, "missing-image"),
        ("new.jpg", None, "unlabelled"),
    }
    assert [record.name for record in dataset.records] == ["empty.jpg", "good.jpg", "shapes.jpg"]
    rest = scan(tmp_path, exclude=["shapes.*", "cut.*", "torn.*", "gone.*"], unlabelled="empty")
    assert ([record.name for record in rest.records], rest.problems) == (["empty.jpg", "good.jpg", "new.jpg"], [])


def test_an_image_damaged_after_the_first_reading_is_noticed(tmp_path):
    image = labelme(tmp_path / "a.jpg").with_suffix(".jpg")
    read_dataset(tmp_path)
    image.write_bytes(image.read_bytes()[:-200])
    with pytest.raises(CrayfishError, match=r"a\.jpg"):
        read_dataset(tmp_path)


def test_the_format_that_labels_most_images_is_read_and_the_other_mentioned(tmp_path):
    for name in "ab":
        labelme(tmp_path / f"{name}.jpg")
    coco(tmp_path / "export.json", [{}])
    assert (scan(tmp_path).format, kinds(scan(tmp_path))) == ("labelme", [("warning", "other-format")])
    assert scan(tmp_path, format="coco").format == "coco"


def test_two_label_files_for_one_image_must_agree(tmp_path):
    shutil.copy(labelme(tmp_path / "a.jpg"), tmp_path / "a - Copy.json")
    assert read_dataset(tmp_path).count() == {"claw": 1}
    labelme(tmp_path / "a.jpg", [shape("leg")])
    with pytest.raises(CrayfishError, match=r"also labelled in a\.json, differently"):
        read_dataset(tmp_path)


def test_only_folders_named_for_a_split_below_the_root_are_splits(tmp_path):
    expected = {"Train": "train", "feeding_test": None, "test_2": None, "validation": "val", "测试集": "test"}
    for folder in expected:
        labelme(tmp_path / "test" / folder / "a.jpg")
    assert {each.name[:-6]: each.split for each in read_dataset(tmp_path / "test").records} == expected


def test_no_folder_no_labels_and_no_cache_are_clear_errors(tmp_path, monkeypatch):
    with pytest.raises(CrayfishError, match="no such file"):
        read_dataset(tmp_path / "nowhere")
    write_image(tmp_path / "a.jpg")
    with pytest.raises(CrayfishError, match="found no LabelMe"):
        read_dataset(tmp_path)
    monkeypatch.setenv("CRAYFISH_CACHE", str(tmp_path / "a.jpg"))
    with pytest.raises(CrayfishError, match="Set CRAYFISH_CACHE"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "limit"),
    [
        ("a.json", lambda: "[" * 10**5, "200 levels"),
        ("a.xml", lambda: "<a>" * 10**5, "200 levels"),
        ("data.yaml", lambda: "[" * 10**5, "200 levels"),
        ("a.json", lambda: {"shapes": [shape(points=[[1, 2]] * (MAX_POINTS + 1))]}, "100,000 for one shape"),
        ("a.json", lambda: '{"shapes": [{"points": [' + "[1,2]," * 3 * 10**6, "100,000 points"),
        ("a.txt", lambda: "0" + " .1 .2" * (MAX_POINTS + 1), "100,000 for one shape"),
    ],
)
def test_input_past_a_limit_is_refused(tmp_path, name, content, limit):
    write_image(tmp_path / "a.jpg")
    write(tmp_path / name, content())
    with pytest.raises(CrayfishError, match=f"{name}.*limit of {limit}"):
        read_dataset(tmp_path)


def test_too_large_a_label_file_is_refused_unread(tmp_path):
    with labelme(tmp_path / "a.jpg").open("ab") as file:
        file.truncate(MAX_JSON_BYTES + 1)
    with pytest.raises(CrayfishError, match="limit of 256 MiB"):
        read_dataset(tmp_path)


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


ODD_VALUES = [None, True, -1, 0, 1e300, 10**30, float("nan"), "", "x", "\0", "..", [], [[]], [None], {}, {"a": 1}]


@settings(max_examples=250)
@given(st.booleans(), st.randoms(use_true_random=False), st.sampled_from(ODD_VALUES))
def test_a_wrong_value_anywhere_is_a_finding_and_never_a_crash(tmp_path_factory, as_coco, random, value):
    folder = tmp_path_factory.mktemp("odd")
    if as_coco:
        rle = {"size": [30, 40], "counts": [0, 60, 1140]}
        path = coco(folder / "a.json", [{"segmentation": [[1, 1, 9, 1, 9, 9]]}, {"segmentation": rle}])
    else:
        shapes = [shape(group_id=1), shape(points=[[5, 5], [9, 9]], kind="circle")]
        path = labelme(folder / "a.jpg", shapes, imageWidth=40, imageHeight=30)
    document = json.loads(path.read_text())
    node, key = random.choice(list(places(document)))
    node[key] = value
    dataset = scan(write(path, document))
    assert dataset.records or dataset.problems[0].level == "error"
    for record in dataset.records:
        assert all(0 <= x1 < x2 <= 40 and 0 <= y1 < y2 <= 30 for x1, y1, x2, y2 in (i.box for i in record.instances))


@pytest.mark.parametrize(
    ("folder", "images", "instances"),
    [
        ("shrimp", {"train": 347, "val": 81}, {"shrimp": 2654}),
        ("seedlings", {"train": 59, "val": 17, "test": 8}, {"leaf": 164, "root": 354, "stem": 114}),
        ("bccd", {"train": 205, "val": 87, "test": 72}, {"Platelets": 361, "RBC": 4153, "WBC": 372}),
        ("formats/labelme_4.5_5.0_rectangles", {None: 2}, {"longitude": 1, "transverse": 2}),
        ("formats/labelme_5.3_polygons", {None: 1}, {"horse": 2}),
        ("formats/labelme_examples/bbox_detection", {None: 3}, {"bus": 2, "car": 1, "person": 6}),
        ("formats/labelme_examples/instance_segmentation", {None: 3}, 12),
        ("formats/labelme_examples/primitives", {None: 1}, {"circle": 1, "octagon": 1, "polygon": 1, "rectangle": 2}),
        ("formats/labelme_examples/tutorial", {None: 1}, 4),
        ("formats/labelme_noversion_chinese", {None: 1}, {"不导电": 1, "角位漏底": 1}),
        ("formats/x_anylabeling", {None: 2}, {"cat": 1, "dog": 1, "helmet": 2, "person": 2}),
    ],
)
def test_public_data_has_its_published_counts(real_data, folder, images, instances):
    dataset = read_dataset(real_data / folder)
    assert {split: len(records) for split, records in dataset.by_split().items()} == images
    assert (dataset.count() if isinstance(instances, dict) else sum(dataset.count().values())) == instances


def test_public_files_with_stale_paths_or_no_images(real_data):
    folder = real_data / "formats/labelme_3.16_backslash"
    drawn = sum(len(json.loads(path.read_bytes())["shapes"]) for path in folder.rglob("*.json"))
    assert scan(folder, aliases={"Ball*": "ball"}).count() == {"ball": drawn}
    assert kinds(scan(real_data / "formats/roboflow_coco_string_bbox")) == [("error", "missing-image")] * 8
