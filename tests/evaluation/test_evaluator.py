from pathlib import Path

import numpy as np
import pytest
import torch
from pycocotools import mask as coco_mask

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.data.geometry import bounds, rectangle
from crayfish_mm.data.records import Instance, Record
from crayfish_mm.detection.resize import ResizePlan
from crayfish_mm.detection.shapes import pieces_to_rle
from crayfish_mm.evaluation.average_precision import RleMeanAveragePrecision
from crayfish_mm.evaluation.evaluator import Evaluator
from crayfish_mm.evaluation.objects import Objects
from tests.referee import coco_scorer, coco_scores

CLASSES = ["claw", "never labelled", "leg", "abdomen"]
WIDTH, HEIGHT = 150, 100


def record(*instances):
    return Record("a.jpg", Path("a.jpg"), WIDTH, HEIGHT, instances)


def labelled(label, ring, crowd=False):
    return Instance(label, bounds([[ring]]), [[ring]], crowd=crowd)


def predicted(*rows):
    rows = sorted(rows, key=lambda row: -row[1])
    return Objects(
        np.array([bounds([[ring]]) for *_, ring in rows], np.float32).reshape(-1, 4),
        np.array([CLASSES.index(label) for label, *_ in rows], np.int64),
        np.array([score for _, score, _ in rows], np.float32),
        np.zeros(len(rows), bool),
        [pieces_to_rle([[ring]], HEIGHT, WIDTH) for *_, ring in rows],
    )


def random_scene(rng, objects, false_alarms):
    def blob():
        turn = np.linspace(0, 2 * np.pi, 7, endpoint=False)
        return rng.uniform(25, (125, 75)) + np.stack([np.cos(turn), np.sin(turn)], 1) * rng.uniform(6, 24, (7, 1))

    truth = [labelled(CLASSES[rng.choice([0, 2, 3])], blob(), rng.random() < 0.1) for _ in range(objects)]
    near = [
        (each.label, each.pieces[0][0] + rng.normal(0, 1.5, (7, 2))) for each in truth for _ in range(rng.integers(3))
    ]
    rows = [(label, rng.uniform(0.2, 1), ring) for label, ring in near]
    rows += [
        (CLASSES[rng.integers(4) * (false_alarms < 100)], rng.uniform(0, 0.7), blob()) for _ in range(false_alarms)
    ]
    return record(*truth), predicted(*rows)


@pytest.mark.parametrize("seed", range(4))
def test_equals_pycocotools(seed):
    rng = np.random.default_rng(seed)
    # Among them are images without labels, without predictions, without either, and with more than 100 predictions.
    counts = [(0, 3), (0, 0), (6, 130), *rng.integers(0, 7, (8, 2))]
    records, found = map(list, zip(*(random_scene(rng, *pair) for pair in counts), strict=True))
    found[3] = predicted()
    annotations, results = [], []
    for image, (each, objects) in enumerate(zip(records, found, strict=True)):
        for instance in each.instances:
            (x1, y1, x2, y2), number = instance.box, len(annotations) + 1
            ids = {"id": number, "image_id": image, "category_id": CLASSES.index(instance.label)}
            shape = {"bbox": [x1, y1, x2 - x1, y2 - y1], "segmentation": [instance.pieces[0][0].ravel().tolist()]}
            annotations.append(ids | shape | {"iscrowd": int(instance.crowd), "area": 100})
        for rle, box, label, score in zip(objects.rles, objects.xywh, objects.class_ids, objects.scores, strict=True):
            results.append(dict(image_id=image, category_id=label, score=score, bbox=list(box), segmentation=rle))
    images = [{"id": image, "width": WIDTH, "height": HEIGHT} for image in range(len(records))]
    truth = {"images": images, "annotations": annotations, "categories": [{"id": index} for index in range(4)]}

    metrics = Evaluator(records, CLASSES, masks=True).score(found).metrics
    for kind in ("bbox", "segm"):
        overall, at_50, by_class = coco_scores(truth, results, kind)
        assert 0.05 < overall < 0.9
        assert (metrics[f"{kind}_mAP"], metrics[f"{kind}_mAP_50"]) == pytest.approx((overall, at_50), abs=1e-6)
        assert [row[f"{kind}_mAP"] for row in metrics["per_class"].values()] == pytest.approx(by_class, abs=1e-6)
    assert Evaluator(records, CLASSES, masks=False).score(found).metrics["bbox_mAP"] == metrics["bbox_mAP"]


@pytest.mark.parametrize("largest", [20, 130])
@pytest.mark.parametrize("seed", range(2))
def test_all_twelve_figures_equal_pycocotools(seed, largest):
    rng, side = np.random.default_rng(seed), 400
    turn = np.linspace(0, 2 * np.pi, 5, endpoint=False)
    records, found, annotations, results = [], [], [], []
    for image in range(5):
        rings = [
            rng.uniform(150, 250, 2) + np.c_[np.cos(turn), np.sin(turn)] * rng.uniform(0.4, 1, (5, 1)) * reach
            for reach in rng.uniform(8, largest, 14)
        ]
        labels = rng.choice([0, 2], len(rings), p=[0.9, 0.1])
        records.append(
            Record("a", Path("a"), side, side, [labelled(CLASSES[n], r) for n, r in zip(labels, rings, strict=True)])
        )
        guesses = [ring + rng.normal(0, 0.04 * np.ptp(ring), ring.shape) for ring in rings]
        rles = [pieces_to_rle([[ring]], side, side) for ring in guesses]
        boxes, scores = np.array([bounds([[ring]]) for ring in guesses]), np.sort(rng.random(len(rings)))[::-1].copy()
        found.append(Objects(boxes, labels, scores, np.zeros(len(rings), bool), rles))
        for label, ring, box, rle, score in zip(labels.tolist(), rings, found[-1].xywh, rles, scores, strict=True):
            polygon, ids = [ring.ravel().tolist()], dict(image_id=image, category_id=label)
            area = coco_mask.area(coco_mask.frPyObjects(polygon, side, side))[0]
            shape = dict(bbox=[*ring.min(0), *np.ptp(ring, axis=0)], segmentation=polygon, area=area, iscrowd=0)
            annotations.append(dict(id=len(annotations) + 1, **ids, **shape))
            results.append(
                {"bbox": dict(bbox=list(box), score=score, **ids), "segm": dict(segmentation=rle, score=score, **ids)}
            )
    images = [dict(id=image, width=side, height=side) for image in range(5)]
    truth = dict(images=images, annotations=annotations, categories=[dict(id=index) for index in range(4)])
    names = ["mAP", "mAP_50", "mAP_75", "mAP_s", "mAP_m", "mAP_l", "AR_1", "AR_10", "AR", "AR_s", "AR_m", "AR_l"]
    for kind, masks in (("bbox", False), ("bbox", True), ("segm", True)):
        metrics = Evaluator(records, CLASSES, masks).score(found).metrics
        expected = [
            None if value < 0 else value for value in coco_scorer(truth, [r[kind] for r in results], kind).stats
        ]
        assert (None in expected) == (largest == 20)
        assert [metrics[f"{kind}_{name}"] for name in names] == pytest.approx(expected, abs=1e-6)


def test_torchmetrics_keeps_its_private_state_as_we_write_it():
    """If this fails after an upgrade of torchmetrics, `RleMeanAveragePrecision.add` must follow its `update`."""
    image, found = random_scene(np.random.default_rng(0), 4, 2)
    truth = Objects.labelled(image, CLASSES, masks=True)
    ours, theirs = (RleMeanAveragePrecision(iou_type=("bbox", "segm"), backend="faster_coco_eval") for _ in range(2))
    ours.add(found, truth)

    def dense(objects, **more):
        masks = np.stack([coco_mask.decode(rle) for rle in objects.rles]).astype(bool)
        values = dict(boxes=objects.boxes, labels=objects.class_ids, masks=masks, **more)
        return [{name: torch.as_tensor(value) for name, value in values.items()}]

    theirs.update(dense(found, scores=found.scores), dense(truth, iscrowd=truth.crowd.astype(int), area=truth.areas))
    assert ours.update_count == theirs.update_count == 1
    for name, (expected,) in theirs.metric_state.items():
        (written,) = ours.metric_state[name]
        if name.endswith("mask"):
            assert written == expected
        else:
            torch.testing.assert_close(written, expected, check_dtype=False, atol=1e-4, rtol=0)


A, B, C = rectangle(0, 0, 40, 40), rectangle(50, 0, 90, 40), rectangle(100, 50, 140, 90)


@pytest.mark.parametrize("masks", [False, True])
def test_no_predictions_score_zero(masks):
    metrics = Evaluator([record(labelled("leg", A)), record()], CLASSES, masks).score([predicted()] * 2).metrics
    assert {value for name, value in metrics.items() if name.startswith(("bbox", "segm"))} == {0, None}
    assert metrics["threshold"] == 0.25


def test_a_false_alarm_on_an_empty_image_costs():
    evaluator = Evaluator([record(), record(labelled("leg", A))], CLASSES, masks=True)
    assert evaluator.score([predicted(("leg", 0.9, A)), predicted(("leg", 0.5, A))]).metrics["segm_mAP"] == 0.5


def test_another_cap_still_scores():
    evaluator = Evaluator([record(labelled("leg", A))], CLASSES, masks=False, max_det=500)
    assert evaluator.score([predicted(("leg", 0.5, A))]).metrics["bbox_mAP"] == pytest.approx(1)


def test_the_threshold_is_chosen_for_f1_or_taken_as_given():
    evaluator = Evaluator([record(labelled("leg", A), labelled("leg", B))], CLASSES, masks=True)
    found = [predicted(("leg", 0.9, A), ("leg", 0.2, B), ("leg", 0.1, C))]
    chosen, given = evaluator.score(found).metrics, evaluator.score(found, threshold=0.5).metrics
    assert chosen["threshold"] == pytest.approx(0.15, abs=0.006)
    assert (chosen["segm_precision"], chosen["segm_recall"], chosen["segm_f1"]) == (1, 1, 1)
    assert (given["segm_precision"], given["segm_recall"], given["segm_f1"]) == pytest.approx((1, 0.5, 2 / 3))


def test_confusion():
    truth = record(labelled("claw", A), labelled("leg", B), labelled("abdomen", C))
    found = predicted(("leg", 0.9, A), ("claw", 0.8, A), ("claw", 0.7, B), ("abdomen", 0.1, C))
    assert Evaluator([truth], CLASSES, masks=True).score([found], threshold=0.5).metrics["confusion"] == [
        [1, 0, 0, 0, 0],
        [0, 0, 0, 0, 0],
        [1, 0, 0, 0, 0],
        [0, 0, 0, 0, 1],
        [0, 0, 1, 0, 0],
    ]


def test_regions_ignored_for_every_class_hold_neither_misses_nor_false_alarms():
    halves = [labelled(None, rectangle(x, 0, x + 12, 40), crowd=True) for x in (50, 62)]
    truth = record(labelled("leg", A), labelled("claw", B), *halves)
    assert coco_mask.area(pieces_to_rle([each.pieces[0] for each in halves], HEIGHT, WIDTH)) == 0.6 * 40 * 40
    metrics = Evaluator([truth], CLASSES, masks=False).score([predicted(("leg", 0.9, B), ("leg", 0.5, A))]).metrics
    assert metrics["bbox_mAP"] == pytest.approx(1)
    assert "VisDrone" in metrics["protocol"]


def test_images_without_any_label_cannot_be_scored():
    with pytest.raises(CrayfishError, match="labelled object"):
        Evaluator([record()], CLASSES, masks=True)


@pytest.mark.parametrize(
    ("of_each_class", "classes", "cap"), [(100, 1, 100), (142, 1, 300), (90, 6, 100), (568, 2, 1200)]
)
def test_perfect_predictions_score_1_however_many_there_are(of_each_class, classes, cap):
    names = [f"class {number}" for number in range(classes)]
    corners = 12.0 * np.array(np.divmod(np.arange(of_each_class * classes), 40)).T
    boxes, class_ids = np.hstack([corners, corners + 10]), np.arange(len(corners)) % classes
    instances = [Instance(names[label], tuple(box), []) for label, box in zip(class_ids, boxes, strict=True)]
    evaluator = Evaluator([Record("tray.jpg", b"", 480, 480, instances)], names, masks=False)
    outputs = {"boxes": boxes, "scores": np.eye(classes, dtype=np.float32)[class_ids] * 0.9}
    metrics = evaluator.score(
        [evaluator.detect(outputs, ResizePlan.fit(480, 480, 480, "letterbox"), 0.7, "boxes")]
    ).metrics
    assert (metrics["bbox_mAP"], metrics["bbox_recall"]) == pytest.approx((1, 1))
    assert f"{cap} detections per class" in metrics["protocol"]
    assert len(metrics["warnings"]) == (cap > 100)
