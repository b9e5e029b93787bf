"""`crayfish test PREDICTIONS.json`."""

import itertools
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from crayfish_mm.cli import main
from tests.referee import coco_scores

WIDTH, HEIGHT = 120, 80
CATEGORIES = [{"id": 3, "name": "claw"}, {"id": 7, "name": "walking leg"}]


def blob(rng, near=None):
    turn = np.linspace(0, 2 * np.pi, 7, endpoint=False)
    if near is not None:
        return np.reshape(near, (-1, 2)) + rng.normal(0, 1.5, (7, 2))
    return rng.uniform(20, (100, 60)) + np.stack([np.cos(turn), np.sin(turn)], 1) * rng.uniform(8, 18, (7, 1))


def entry(ring, image_id, category_id, **more):
    box = [*ring.min(axis=0).tolist(), *np.ptp(ring, axis=0).tolist()]
    shape = {"bbox": box, "segmentation": [ring.ravel().tolist()]}
    return {"image_id": image_id, "category_id": category_id, **shape, **more}


def write_split(folder, split, first_id):
    """A COCO file, and noisy results for it."""
    rng, images, labels, results = np.random.default_rng([first_id, len(split)]), [], [], []
    (folder / split).mkdir(parents=True)
    for number in range(first_id, first_id + 5):
        images.append({"id": number, "file_name": f"{split}_{number}.png", "width": WIDTH, "height": HEIGHT})
        Image.new("RGB", (WIDTH, HEIGHT), (number, 0, 0)).save(folder / split / images[-1]["file_name"])
        for category in rng.choice([3, 7], 4 * (number > first_id)).tolist():
            labels.append(entry(blob(rng), number, category, id=len(labels) + 1, area=1, iscrowd=len(labels) == 2))
            for _ in range(rng.integers(3)):
                ring = blob(rng, labels[-1]["segmentation"])
                results.append(entry(ring, number, category, score=round(rng.uniform(0.4, 1), 3)))
        results.append(entry(blob(rng), number, 3, score=round(rng.uniform(0, 0.6), 3)))
    truth = {"images": images, "annotations": labels, "categories": CATEGORIES}
    (folder / split / "labels.json").write_text(json.dumps(truth))
    return truth, results


@pytest.fixture
def case(tmp_path):
    val, test = write_split(tmp_path / "data", "val", 10), write_split(tmp_path / "data", "test", 20)

    def arguments(predictions, *more):
        (tmp_path / "found.json").write_text(json.dumps(predictions))
        return ["test", str(tmp_path / "found.json"), "--data", str(tmp_path / "data"), *more]

    return val, test, arguments


def as_rle(result):
    rle = coco_mask.merge(coco_mask.frPyObjects(result["segmentation"], HEIGHT, WIDTH))
    return result | {"segmentation": {"size": rle["size"], "counts": rle["counts"].decode()}}


def as_runs(result):
    pixels = coco_mask.decode(as_rle(result)["segmentation"]).ravel("F")
    runs = [len(list(run)) for _, run in itertools.groupby([0, *pixels])]
    return result | {"segmentation": {"size": [HEIGHT, WIDTH], "counts": [runs[0] - 1, *runs[1:]]}}


def without(key, results):
    return [{name: value for name, value in result.items() if name != key} for result in results]


def renumbered(truth, results):
    """A whole COCO file from another machine, whose ids mean other things than those of the labels."""
    images = [{"id": 30 - each["id"], "file_name": "D:\\run\\" + each["file_name"]} for each in truth["images"]]
    annotations = [r | {"image_id": 30 - r["image_id"], "category_id": 10 - r["category_id"]} for r in results]
    categories = [{"id": 3, "name": "Walking_Leg"}, {"id": 7, "name": "claw"}, {"id": 0, "name": "unused"}]
    return {"images": images, "annotations": annotations, "categories": categories}


FORMS = {
    "polygons": lambda truth, results: results,
    "compressed": lambda truth, results: list(map(as_rle, results)),
    "runs": lambda truth, results: list(map(as_runs, results)),
    "stems": lambda truth, results: [each | {"image_id": f"test_{each['image_id']}"} for each in results],
    "whole file": renumbered,
}


@pytest.mark.parametrize("form", FORMS)
def test_equals_pycocotools(case, command, form):
    _, (truth, results), arguments = case
    scored = command(*arguments(FORMS[form](truth, results)))
    assert (scored["split"], scored["images"], scored["warnings"]) == ("test", 5, [])
    for kind in ("bbox", "segm"):
        overall, at_50, by_class = coco_scores(truth, list(map(as_rle, results)), kind)
        assert 0.1 < overall < 0.9
        assert (scored[f"{kind}_mAP"], scored[f"{kind}_mAP_50"]) == pytest.approx((overall, at_50), abs=1e-9)
        assert [row[f"{kind}_mAP"] for row in scored["per_class"].values()] == pytest.approx(by_class, abs=1e-9)


def test_boxes_alone_masks_alone_and_nothing(case, command):
    _, (truth, results), arguments = case
    boxes, masks = without("segmentation", results), without("bbox", map(as_rle, results))
    for given in (boxes, masks):
        scored = command(*arguments(given))
        assert scored["bbox_mAP"] == pytest.approx(coco_scores(truth, given, "bbox")[0], abs=1e-9)
        assert ("segm_mAP" in scored) == (given is masks)
    nothing = command(*arguments([]))
    assert nothing["bbox_mAP"] == 0
    assert "4 of 5 images have labels but no predictions" in nothing["warnings"][0]


def test_the_threshold_never_comes_from_test(case, command):
    (_, on_val), (_, on_test), arguments = case
    halved = [each | {"score": each["score"] / 4} for each in on_test]
    chosen = command(*arguments(on_val))
    assert (chosen["split"], chosen["threshold_from"]) == ("val", "val")
    assert chosen["threshold"] > 0.25
    both = command(*arguments(on_val + halved))
    assert (both["split"], both["threshold"], both["bbox_recall"]) == ("test", chosen["threshold"], 0)
    alone, given = command(*arguments(halved)), command(*arguments(halved, "--conf", "0.1"))
    assert (alone["threshold"], alone["threshold_from"], given["threshold"]) == (0.25, "default", 0.1)
    assert given["bbox_recall"] > 0


def test_ids_that_two_splits_share_need_the_split(tmp_path, command, capsys):
    (truth, results), _ = write_split(tmp_path / "data", "val", 0), write_split(tmp_path / "data", "test", 0)
    (tmp_path / "found.json").write_text(json.dumps(results))
    arguments = ["test", str(tmp_path / "found.json"), "--data", str(tmp_path / "data")]
    assert main(arguments) == 2
    assert "say which with --split" in capsys.readouterr().err
    assert command(*arguments, "--split", "val")["bbox_mAP"] == pytest.approx(coco_scores(truth, results, "bbox")[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 99}, "has the id 99"),
        ({"file_name": "other.jpg"}, "has the name 'other.jpg'"),
        ({"category_id": 0}, "no category_id 0; they have 3 = claw, 7 = walking leg"),
        ({"category_name": "claws"}, "Did you mean 'claw'?"),
        ({"score": 87}, "score: Input should be less than or equal to 1"),
        ({"bbox": [1, 2, float("nan"), 4]}, "bbox[2]"),
        ({"bbox": None, "segmentation": []}, "neither a bbox nor a segmentation"),
        ({"segmentation": {"size": [40, 60], "counts": [2400]}}, "its mask is 60x40, but test/test_2"),
        ({"segmentation": {"size": [80, 120], "counts": [5, 5]}}, "do not add up"),
        ({"segmentation": [[0, 0, 1e6, 0, 5, 5]]}, "far outside"),
    ],
)
def test_a_bad_prediction_is_named(case, capsys, change, message):
    _, (_, results), arguments = case
    assert main(arguments([results[0], results[1] | change])) == 2
    error = capsys.readouterr().err
    assert "found.json, prediction 2: " in error
    assert message in error


def test_files_that_would_be_misread_are_refused(case, toys, capsys, command):
    (_, on_val), (truth, results), arguments = case
    relative = [each | {"bbox": np.divide(each["bbox"], 200).tolist()} for each in results]
    numbers = [{"image_id": 1, "category_id": 1, "score": 0.5, "bbox": [1, 1, 9, 9]}]
    for given, more, message in (
        (truth, [], "labels rather than predictions"),
        (relative, [], "COCO boxes are in pixels"),
        (on_val, ["--split", "test"], "no predictions for test images, only for val"),
        (numbers, ["--data", str(toys)], "labelme labels give category_id 1 no name"),
    ):
        assert main(arguments(given, *more)) == 2
        assert message in capsys.readouterr().err
    corners = [each | {"bbox": [*each["bbox"][:2], *np.add(each["bbox"][:2], each["bbox"][2:])]} for each in results]
    assert "bbox is x, y, width, height" in command(*arguments(corners))["warnings"][0]
