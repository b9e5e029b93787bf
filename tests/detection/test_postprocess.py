import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import batched_nms

from crayfish_mm.detection.postprocess import postprocess
from crayfish_mm.detection.resize import ResizePlan

SAME = ResizePlan(100, 100, 100, 100)


@given(st.integers(0, 10_000), st.sampled_from([1, 5, 40, 2000]), st.sampled_from([0.2, 0.7]))
def test_nms_equals_torchvision(seed, max_det, iou):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 40, (300, 2))
    boxes = np.float32(np.concatenate([corners, corners + rng.uniform(25, 55, (300, 2))], 1))
    scores = rng.permutation(600).reshape(300, 2).astype(np.float32) / 600
    result = postprocess({"boxes": boxes, "scores": scores}, SAME, ["a", "b"], 0.1, max_det, iou, "boxes")
    points, labels = np.nonzero(scores >= 0.1)
    kept = batched_nms(*map(torch.from_numpy, (boxes[points], scores[points, labels], labels)), iou)[:max_det].numpy()
    assert result.boxes.tolist() == boxes[points[kept]].tolist()
    assert result.class_ids.tolist() == labels[kept].tolist()


def test_boxes_return_to_the_original_and_padding_holds_none():
    plan = ResizePlan.fit(4000, 1000, 64, "letterbox")
    assert plan.input_shape == (32, 64)
    outputs = {"boxes": np.float32([[16, 4, 70, 8], [0, 20, 10, 30]]), "scores": np.float32([[0.6], [0.9]])}
    result = postprocess(outputs, plan, ["claw"], 0.5, 10, None, "boxes")
    assert (result.width, result.height, result.rows()) == (4000, 1000, [("claw", 0.6, 1000, 250, 4000, 500, None)])


@pytest.mark.parametrize("iou", [None, 0.7])
def test_nothing_found(iou):
    outputs = {"boxes": np.float32([[0, 0, 9, 9], [np.nan] * 4]), "scores": np.float32([[0.1], [0.9]])}
    result = postprocess(outputs, SAME, ["claw"], 0.5, 10, iou, "boxes")
    assert (result.boxes.shape, result.labels, result.polygons, result.rles) == ((0, 4), [], [], [])


def test_shrinking_averages_fine_detail_away():
    stripes = np.zeros((768, 1024, 3), np.uint8)
    stripes[:, ::4] = 200
    small = ResizePlan.fit(1024, 768, 64, "letterbox").resize(stripes)
    assert small.shape == (48, 64, 3)
    assert np.abs(small - 50.0).max() <= 1
