"""Faults that only the whole set shows, and refusals that say what was found."""

import json

import pytest

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.data.formats import read_dataset
from tests.data.labelled import boxes, coco, kinds, labelme, scan, shape, square, write, write_image


def export(path, labelled, empty, **keys):
    """A COCO file with one box on each of the first images."""
    document = json.loads(coco(path, [{"image_id": index} for index in range(labelled)]).read_text())
    path.with_name("a.jpg").unlink()
    names = [write_image(path.with_name(f"{index}.jpg")).name for index in range(labelled + empty)]
    return write(path, document | {"images": [{"id": i, "file_name": name} for i, name in enumerate(names)]} | keys)


def test_mostly_empty_images_stop_until_the_user_says_what_they_are(tmp_path):
    export(tmp_path / "result.json", 2, 8)
    with pytest.raises(CrayfishError, match=r"8 of 10 images have no shapes.* unlabelled, set data\.read\.empty=skip"):
        read_dataset(tmp_path)
    for setting, images in ({"empty": "skip"}, 2), ({"empty": "keep"}, 10), ({"unlabelled": "empty"}, 10):
        dataset = scan(tmp_path, **setting)
        assert (len(dataset.records), {level for level, _ in kinds(dataset)} - {"note"}) == (images, set())


def test_a_split_without_any_shape_stops(tmp_path):
    export(tmp_path / "train" / "labels.json", 9, 0)
    export(tmp_path / "test" / "labels.json", 0, 3)
    with pytest.raises(CrayfishError, match="3 of 3 images in test"):
        read_dataset(tmp_path)


def test_a_few_empty_images_are_doubted_only_from_tools_that_export_unopened_ones(tmp_path):
    assert kinds(scan(export(tmp_path / "a.json", 6, 4))) == []
    path = export(tmp_path / "a.json", 6, 4, info={"contributor": "Label Studio"})
    assert kinds(scan(path)) == [("warning", "many-empty")]


def test_empty_files_that_a_person_saved_are_used(tmp_path):
    for index in range(4):
        labelme(tmp_path / f"{index}.jpg", [] if index else None)
    assert (len(read_dataset(tmp_path).records), kinds(scan(tmp_path))) == (4, [("warning", "many-empty")])


@pytest.mark.parametrize(
    "annotations",
    [
        [{"bbox": [4, 4, 12, 9], "area": 40}],
        [{"bbox": [4, 4, 12, 9]}, {"bbox": [20, 10, 30, 25]}, {"bbox": [25, 20, 35, 28]}],
    ],
)
def test_corners_in_place_of_sizes(tmp_path, annotations):
    with pytest.raises(CrayfishError, match=r"look like corners .* data\.read\.boxes=corners"):
        read_dataset(coco(tmp_path / "a.json", annotations))
    assert boxes(scan(tmp_path, boxes="corners"))[0] == ("claw", [4, 4, 12, 9])
    assert boxes(scan(tmp_path, boxes="sizes", outside="clip"))[0] == ("claw", [4, 4, 16, 13])


def test_sizes_are_refused_as_corners(tmp_path):
    assert kinds(scan(coco(tmp_path / "a.json", [{"bbox": [20, 20, 5, 5]}]), boxes="corners")) == [
        ("error", "bad-shape")
    ]


def test_large_boxes_that_fit_their_image_are_not_corners(tmp_path):
    assert not scan(coco(tmp_path / "a.json", [{"bbox": [i, 2, 30, 25], "area": 750} for i in range(5)])).problems


def test_most_shapes_beyond_the_border(tmp_path):
    labelme(tmp_path / "a.jpg", [shape(points=square(x, 5, 12)) for x in (1, 32, 35, 60)])
    with pytest.raises(CrayfishError, match=r"3 of 4 shapes lie partly or wholly outside .* data\.read\.outside=clip"):
        read_dataset(tmp_path)
    assert kinds(scan(tmp_path, outside="clip")) == [("note", "clipped")] * 2 + [("warning", "outside")]


def test_fractions_in_place_of_pixels(tmp_path):
    with pytest.raises(CrayfishError, match="look like fractions"):
        read_dataset(coco(tmp_path / "a.json", [{"bbox": [0.1, 0.2, 0.5, 0.5]}]))


def test_most_shapes_marked_as_crowds(tmp_path):
    coco(tmp_path / "a.json", [{"bbox": [i, 1, 5, 5], "iscrowd": int(i > 0)} for i in range(4)])
    with pytest.raises(CrayfishError, match=r"3 of 4 shapes are marked `iscrowd`.*crowds=instances"):
        read_dataset(tmp_path)
    assert [scan(tmp_path, crowds=choice).count()["claw"] for choice in ("instances", "ignore")] == [4, 1]


def test_images_labelled_only_with_points(tmp_path):
    for index in range(4):
        labelme(tmp_path / f"{index}.jpg", [shape(points=[[1, 1]], kind="point")] if index else None)
    with pytest.raises(CrayfishError, match="3 of 4 images have only points"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("set.tar.gz", "", "set.tar.gz is an archive: unpack it"),
        ("annotations.xml", "<annotations><version>1.1</version><image/></annotations>", 'CVAT XML.*"COCO 1.0"'),
        ("via.json", {"a.jpg123": {"filename": "a.jpg", "regions": []}}, "VIA.*COCO format"),
        ("project.json", {"_via_settings": {}, "_via_img_metadata": {}}, "VIA.*COCO format"),
        ("via.csv", "filename,file_size,region_shape_attributes", "VIA.*COCO format"),
        ("tasks.json", [{"id": 1, "data": {}, "annotations": []}], "Label Studio JSON.*COCO"),
        ("min.json", [{"id": 1, "image": "a.jpg", "annotator": 1}], "Label Studio JSON.*COCO"),
        ("results.json", [{"id": 1, "image_id": 1, "category_id": 1}], "COCO predictions"),
        ("_annotations.json", [{"image": "a.jpg", "annotations": []}], "Create ML"),
        ("gt/gt.txt", "1,1,10,5,8,8,1,1,1.0", "gt/gt.txt is a MOT tracking file"),
        ("labelTxt/a.txt", "1 2 30 2 30 20 1 20 claw 0", "DOTA file.*YOLO OBB"),
        ("masks/a.png", "", "mask image"),
        ("weights.xlsx", "", r"holds 1 image file, 1 \.xlsx file"),
    ],
)
def test_a_refusal_says_what_was_found(tmp_path, name, content, said):
    write_image(tmp_path / "a.jpg")
    write(tmp_path / name, content)
    with pytest.raises(CrayfishError, match=said):
        read_dataset(tmp_path)
