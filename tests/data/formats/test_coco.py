import json
from dataclasses import replace

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.data.formats import read_dataset
from crayfish_mm.data.formats.coco_writer import coco_document
from tests.data.labelled import boxes, coco, kinds, mask_of, scan, square, write, write_image


def test_a_hole_is_kept_on_the_way_in_and_out(tmp_path):
    ring = np.zeros((30, 40), np.uint8, order="F")
    ring[:, :30] = 1
    ring[10:20, 10:20] = 0
    runs = [0, 310, *[10, 20] * 9, 10, 310, 300]
    compressed = coco_mask.encode(ring)["counts"].decode()
    for counts in (runs, compressed):
        dataset = read_dataset(coco(tmp_path / "a.json", [{"segmentation": {"size": [30, 40], "counts": counts}}]))
        assert (mask_of(dataset.records[0].instances[0].pieces) == ring).all()
        (written,) = coco_document(dataset)["annotations"]
        assert (written["area"], written["segmentation"]["counts"]) == (800, compressed)


def test_polygons_have_the_pixels_that_pycocotools_gives_them(tmp_path):
    polygons = [[1.2, 1.7, 30.4, 3.1, 29.9, 5.5], [5, 10, 20, 10, 12.5, 28]]
    path = coco(tmp_path / "a.json", [{"segmentation": [*polygons, [1, 1, 9, 9]]}])
    dataset = read_dataset(path)
    expected = coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(polygons, 30, 40)))
    assert (mask_of(dataset.records[0].instances[0].pieces) == expected).all()
    assert kinds(dataset) == [("warning", "no-area")]


def test_annotations_numbered_from_0_score_full_marks_once_written(tmp_path):
    dataset = read_dataset(coco(tmp_path / "a.json", [{"bbox": [1, 1, 9, 9]}, {"bbox": [20, 1, "9.5", 9]}]))
    document = coco_document(dataset)
    truth = COCO(str(write(tmp_path / "out.json", document)))
    scorer = COCOeval(truth, truth.loadRes([{**each, "score": 1} for each in document["annotations"]]), "bbox")
    for step in (scorer.evaluate, scorer.accumulate, scorer.summarize):
        step()
    assert scorer.stats[0] == pytest.approx(1)


@pytest.mark.parametrize(
    ("categories", "expected"),
    [
        ([(0, "crayfish", "none"), (1, "female", "crayfish"), (2, "male", "crayfish")], {"female": 1, "male": 2}),
        ([(0, "male", "none"), (1, "female", "none")], {"male": 0, "female": 1}),
        ([(0, "cray", "none"), (1, "cray", "cray")], {"cray": 1}),
        ([(0, "_background_"), (1, "claw"), (7, "leg")], {"claw": 1, "leg": 7}),
    ],
)
def test_only_an_unannotated_parent_is_dropped_and_ids_are_remembered(tmp_path, categories, expected):
    dataset = read_dataset(coco(tmp_path / "a.json", [{}], categories))
    document = coco_document(dataset)
    assert list(dataset.classes) == list(expected)
    assert {each["name"]: each["id"] for each in document["categories"]} == expected
    assert document["images"][0]["id"] == 0


def test_an_annotated_parent_is_a_class(tmp_path):
    path = coco(tmp_path / "a.json", [{"category_id": 0}], [(0, "cray", "none"), (1, "claw", "cray")])
    assert read_dataset(path).count() == {"cray": 1, "claw": 0}


def test_splits_that_order_their_classes_differently_map_by_name(tmp_path):
    coco(tmp_path / "train" / "_annotations.coco.json", [{}], [(1, "female"), (2, "male")])
    coco(tmp_path / "valid" / "_annotations.coco.json", [{}], [(1, "male"), (2, "female")])
    dataset = read_dataset(tmp_path)
    assert [(each.split, each.instances[0].label) for each in dataset.records] == [("train", "female"), ("val", "male")]
    coco(tmp_path / "valid" / "_annotations.coco.json", [{}], [(1, "femal"), (2, "male")])
    with pytest.raises(CrayfishError, match="Did you mean 'female'"):
        read_dataset(tmp_path)


def test_crowds_and_ignored_but_not_masks_painted_in_cvat(tmp_path):
    painted = {"segmentation": {"size": [30, 40], "counts": [0, 60, 1140]}, "iscrowd": 1}
    path = coco(tmp_path / "a.json", [painted, {"ignore": 1}, {**painted, "attributes": {"occluded": False}}])
    assert [each.crowd for each in read_dataset(path).records[0].instances] == [True, True, False]


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("annotations/instances_{}2017.json", "{}2017"),
        ("annotations/instances_{}.json", "images/{}"),
        ("{}.json", "{}"),
        ("{}/labels.json", "{}/data"),
    ],
)
def test_usual_layouts_whose_splits_reuse_a_file_name(tmp_path, labels, images):
    for split in ("train", "val"):
        path = coco(tmp_path / labels.format(split), [{}])
        path.with_name("a.jpg").unlink()
        write_image(tmp_path / images.format(split) / "a.jpg")
    expected = [(split, f"{images.format(split)}/a.jpg") for split in ("train", "val")]
    assert [(each.split, each.name) for each in read_dataset(tmp_path).records] == expected
    assert read_dataset(tmp_path / labels.format("val")).records[0].source == tmp_path / expected[1][1]


def test_a_swapped_size_is_an_error_since_exporters_mean_different_things_by_it(tmp_path):
    write_image(tmp_path / "a.jpg", orientation=6)
    path = coco(tmp_path / "a.json", [{"bbox": [4, 6, 8, 6]}])
    with pytest.raises(CrayfishError, match=r"a\.json: declares 40x30, but a\.jpg is 30x40"):
        read_dataset(path)
    found = [boxes(scan(path, frame=frame))[0][1] for frame in ("raw", "upright", "scaled")]
    assert found == [[18, 4, 24, 12], [4, 6, 12, 12], [3, 8, 9, 16]]


def test_each_bad_annotation_is_named(tmp_path):
    bad = [
        {"image_id": 9},
        {"category_id": 9},
        {"bbox": [1, "x", 2, 2]},
        {"bbox": []},
        {"segmentation": [[1, 2, 3, 4, 5, 6, 7]]},
        {"segmentation": {"size": [40, 30], "counts": [1200]}},
        {"segmentation": {"size": [30, 40], "counts": [5, 5]}},
        {"segmentation": {"size": [10**6, 10**6], "counts": "0"}},
    ]
    dataset = scan(coco(tmp_path / "a.json", [*bad, {}]))
    assert [each.shape for each in dataset.problems] == [f"annotation id {number}" for number in range(len(bad))]
    assert dataset.count() == {"claw": 1}


def test_images_that_share_an_id_are_refused(tmp_path):
    document = json.loads(coco(path := tmp_path / "a.json", [{}]).read_text())
    with pytest.raises(CrayfishError, match="two images have the same id"):
        read_dataset(write(path, {**document, "images": document["images"] * 2}))


def test_a_box_from_cvat_is_turned_clockwise_about_its_centre(tmp_path):
    turned = [{"bbox": [10, 13, 20, 4], "attributes": {"occluded": False, "rotation": angle}} for angle in (90, 30, 0)]
    dataset = read_dataset(coco(tmp_path / "a.json", turned))
    assert boxes(dataset)[::2] == [("claw", [18, 5, 22, 25]), ("claw", [10, 13, 30, 17])]
    mask = mask_of(dataset.records[0].instances[1].pieces)
    assert (mask[19, 27], mask[10, 27]) == (True, False)


def test_supervision_marks_masks_in_pieces_as_crowds(tmp_path):
    masks = [{"segmentation": {"size": [30, 40], "counts": runs}} for runs in ([0, 60, 60, 60, 1020], [0, 60, 1140])]
    for parent, crowds in (("common-objects", [False, True]), ("animal", [True, True])):
        path = coco(tmp_path / "a.json", [{**mask, "iscrowd": 1} for mask in masks], [(1, "claw", parent)])
        assert [each.crowd for each in read_dataset(path).records[0].instances] == crowds


def test_detectron2s_corners_and_a_polygon_written_point_by_point(tmp_path):
    annotations = [{"bbox": [2, 2, 9, 9], "bbox_mode": 0}, {"segmentation": [[2, 2], [9, 2], [9, 9]]}]
    assert boxes(read_dataset(coco(tmp_path / "a.json", annotations))) == [("claw", [2, 2, 9, 9])] * 2


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"score": 0.8}, [True]),
        ({"score": 1}, [False, False]),
        ({"score": None}, [False, False]),
        ({"score": 0.8, "attributes": {"occluded": False, "score": 0.8}}, [False, False]),
    ],
)
def test_scores_show_a_models_file_whose_empty_images_are_not_negatives(tmp_path, keys, expected):
    document = json.loads(coco(path := tmp_path / "a.json", [keys]).read_text())
    document["images"].append({"id": 1, "file_name": write_image(tmp_path / "b.jpg").name})
    assert [record.model_made for record in read_dataset(write(path, document)).records] == expected


@pytest.mark.parametrize("model_made", [True, False])
def test_writing_keeps_who_made_labels_that_have_scores(tmp_path, model_made):
    dataset = read_dataset(coco(path := tmp_path / "a.json", [{"score": 0.8}]))
    write(path, coco_document(dataset, [replace(dataset.records[0], model_made=model_made)]))
    assert read_dataset(path).records[0].model_made == model_made


def test_predictions_give_way_to_a_persons_labels(tmp_path):
    coco(tmp_path / "predictions.json", [{"score": 0.8, "bbox": [9, 9, 5, 5]}])
    coco(tmp_path / "truth.json", [{}])
    assert boxes(read_dataset(tmp_path)) == [("claw", [1, 1, 6, 6])]


def test_background_within_an_outline_is_a_hole(tmp_path):
    squares = [(1, square(2, 2, 20)), (0, square(5, 5, 10)), (0, square(20, 2, 10))]
    annotations = [{"category_id": n, "segmentation": [np.ravel(points).tolist()]} for n, points in squares]
    dataset = read_dataset(coco(tmp_path / "a.json", annotations, [(0, "__background__"), (1, "claw")]))
    assert [mask_of(each.pieces).sum() for each in dataset.records[0].instances] == [300]
