"""Rows that hold more than a box or a polygon."""

import pytest

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.data.formats import read_dataset
from tests.data.labelled import boxes, kinds, scan, write, write_image

BOX = "0.5 0.5 0.5 0.2"
OUTLINE = "0.25 0.4 0.75 0.4 0.75 0.6 0.25 0.6"
READ = ("claw", [10, 12, 30, 18])


def yolo(root, *files, description=""):
    for index, rows in enumerate(files):
        write_image(root / "images" / f"{index}.jpg")
        write(root / "labels" / f"{index}.txt", rows)
    write(root / "data.yaml", f"names: [claw]\n{description}")
    return root


@pytest.mark.parametrize(
    ("keypoints", "description"),
    [
        ("0.3 0.5 2 0.7 0.5 1", "kpt_shape: [2, 3]"),
        ("0.3 0.5 0.7 0.5", "kpt_shape: [2, 2]"),
        ("0.3 0.5", "kpt_shape: [1, 2]"),
        ("0.3 0.5 2 0.7 0.5 2 17", "kpt_shape: [2, 3]"),
        ("0.3 0.5 2 0 0 0", ""),
        ("0.3 0.5 2.000000 0.7 0.5 1.000000 0 0 0", ""),
    ],
)
def test_a_pose_row_gives_its_box(tmp_path, keypoints, description):
    dataset = read_dataset(yolo(tmp_path, f"0 {BOX} {keypoints}", f"0 {BOX}", description=description))
    assert boxes(dataset) == [READ] * 2
    assert not any(record.model_made or record.instances[0].outlined for record in dataset.records)


@pytest.mark.parametrize("keypoints", ["0.3 0.45 0.7 0.55", "0.3 0.45 0.98 0.7 0.55 0.61"])
def test_keypoints_that_nothing_declares_are_not_taken_for_a_polygon(tmp_path, keypoints):
    with pytest.raises(CrayfishError, match="kpt_shape"):
        read_dataset(yolo(tmp_path, f"0 {BOX} {keypoints}"))
    assert boxes(scan(tmp_path, keypoints=(2, len(keypoints.split()) // 2))) == [READ]
    assert scan(tmp_path, keypoints=(0, 0)).records[0].instances[0].outlined


def test_a_row_that_does_not_fit_kpt_shape_is_named(tmp_path):
    with pytest.raises(CrayfishError, match="line 1: expected a box and 9 values of keypoints"):
        read_dataset(yolo(tmp_path, f"0 {OUTLINE}", description="kpt_shape: [3, 3]"))


@pytest.mark.parametrize(
    "row",
    [
        "0.5 0.5 0.25 0.5 0.25 0.4 0.5 0.4",
        "0.5 0.5 0.6 0.5 0.62 0.55 0.55 0.6 0.5 0.56",
        "0 0 1 0 1 1 0.5 1 0 1",
        "0.2 0.2 0.6 0.2 0.6 0.5 0.4 1",
    ],
)
def test_rotated_boxes_and_polygons_stay_outlines(tmp_path, row):
    dataset = read_dataset(yolo(tmp_path, f"0 {row}", f"0 {row}"))
    assert (dataset.records[0].instances[0].pieces[0][0].size, kinds(dataset)) == (len(row.split()), [])


@pytest.mark.parametrize("row", [f"{BOX} 0.87", f"{OUTLINE} 0.87", f"{BOX} 0.87 1", f"{OUTLINE} 0.87 12"])
def test_rows_with_a_confidence_are_a_models_and_its_empty_files_are_not_negatives(tmp_path, row):
    dataset = read_dataset(yolo(tmp_path, f"0 {row}", ""))
    assert boxes(dataset) == [READ]
    assert [(each.model_made, each.instances[0].score) for each in dataset.records] == [(True, 0.87)]


@pytest.mark.parametrize("row", [f"{BOX} 7", f"{OUTLINE} 0", f"{BOX} 1.000000", f"7 {BOX}", f"-1 {BOX}"])
def test_a_track_number_or_a_score_of_1_is_passed_over(tmp_path, row):
    dataset = read_dataset(yolo(tmp_path, f"0 {row}"))
    assert (boxes(dataset), dataset.records[0].model_made) == ([READ], False)
    assert kinds(dataset) == ([] if row.endswith("0") else [("warning", "track-numbers")])


def test_a_models_files_among_a_persons(tmp_path):
    files = [f"0 {BOX} 0.5\n0 .2 .2 .1 .1 1", f"0 {BOX} 1", f"0 {BOX}", ""]
    assert [each.model_made for each in read_dataset(yolo(tmp_path, *files)).records] == [True, True, False, False]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([f"0 {BOX} -0.52"], "angle"),
        ([f"0 {OUTLINE} 0.3", f"0 {OUTLINE}"], "one value too many or too few"),
        (["1 2 30 2 30 20 1 20 claw 0"], "DOTA"),
        (["claw 0 0 0 1 2 30 20 0 0 0 0 0 0 0"], "KITTI"),
    ],
)
def test_other_rows_are_refused_by_what_they_are(tmp_path, files, cause):
    with pytest.raises(CrayfishError, match=cause):
        read_dataset(yolo(tmp_path, *files))


def test_corners_in_place_of_centre_and_size(tmp_path):
    with pytest.raises(CrayfishError, match="boxes=corners"):
        read_dataset(yolo(tmp_path, "0 .25 .4 .75 .6", "0 .1 .1 .5 .5", "0 .7 .6 .9 .9"))
    assert boxes(scan(tmp_path, boxes="corners"))[0] == READ
