"""Several views, through a stand-in network that outlines whatever is red or blue in its input."""

import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_mask

from crayfish_mm import Predictor
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.inference.views import SeveralViews


class Colours:
    device, description = "cpu", "stand-in"

    def __init__(self, ghost_in=(), blind_in=(), **views):
        config = {"model": {}, "views": views}
        self.card = ModelCard(["cephalothorax", "abdomen"], 192, "letterbox", None, 0.3, config, {}, decoder="crops")
        self.inputs, self.ghost_in, self.blind_in = [], ghost_in, blind_in

    def __call__(self, pixels):
        view = len(self.inputs)
        self.inputs.append(pixels)
        masks = [(0, pixels[..., 0].astype(int) - pixels[..., 1] > 100), (1, pixels[..., 2] > 150)]
        masks = masks[view in self.blind_in :]
        masks += [(1, np.pad(np.ones((9, 9), bool), [(1, n - 10) for n in pixels.shape[:2]]))] * (view in self.ghost_in)
        masks = [(kind, mask.astype(np.uint8)) for kind, mask in masks if mask.any()]
        scores, boxes = np.full((len(masks), 2), -1, np.float32), np.zeros((len(masks), 4), np.float32)
        for row, (kind, mask) in enumerate(masks):
            x, y, width, height = cv2.boundingRect(mask)
            scores[row, kind], boxes[row] = 0.36, (x, y, x + width, y + height)
        crops = np.fromiter((mask for _, mask in masks), object, len(masks))
        return dict(
            boxes=boxes, scores=scores, crops=crops, corners=np.zeros((len(masks), 2), int), level=np.array(0.5)
        )


def predict(monkeypatch, network, pixels):
    monkeypatch.setattr("crayfish_mm.inference.predictor._open", lambda *_: SeveralViews(network))
    return Predictor("stand-in")(pixels)


def scene(width, height, size=1.0):
    """Two shapes that no turn or mirror leaves alone."""
    pixels, masks = np.zeros((height, width, 3), np.uint8), []
    for corners, colour in (
        ([(0, 0), (110, 10), (30, 80)], (255, 0, 0)),
        ([(120, 30), (170, 130), (60, 110)], (0, 0, 200)),
    ):
        masks.append(cv2.fillPoly(np.zeros((height, width), np.uint8), [np.int32(np.multiply(corners, size) + 60)], 1))
        pixels[masks[-1] > 0] = colour
    return pixels, masks


def overlap(result, label, mask):
    truth = coco_mask.encode(np.asfortranarray(mask))
    return coco_mask.iou([result.rles[result.labels.index(label)]], [truth], [0]).item()


@pytest.mark.parametrize("shape", [(384, 250), (260, 384)])
def test_all_eight_views_land_on_the_same_pixels(monkeypatch, shape):
    pixels, (red, _) = scene(*shape)
    result = predict(monkeypatch, network := Colours(count=8), pixels)
    assert len({each.tobytes() for each in network.inputs}) == 8
    assert sorted(result.labels) == ["abdomen", "cephalothorax"]
    assert overlap(result, "cephalothorax", red) > 0.93
    assert result.scores == pytest.approx(0.6, abs=0.01)  # The root of 0.36 times a share of 1.


def test_what_one_view_imagines_is_dropped_and_what_one_overlooks_is_kept(monkeypatch):
    result = predict(monkeypatch, Colours(ghost_in=[2], blind_in=[0], count=6), scene(384, 250)[0])
    assert dict(zip(result.labels, result.scores, strict=True)) == pytest.approx(
        {"abdomen": 0.6, "cephalothorax": 0.5}, abs=0.01
    )
    assert len(result) == 2


def test_a_small_animal_is_looked_at_closely(monkeypatch):
    pixels, (red, _) = scene(384, 300, size=0.3)
    close = predict(monkeypatch, network := Colours(count=4, trunk_size=60), pixels)
    first, later = (np.count_nonzero(network.inputs[view][..., 0] > 200) for view in (0, 3))
    assert later > 4 * first
    far = predict(monkeypatch, Colours(count=4), pixels)
    assert overlap(close, "cephalothorax", red) > max(0.88, overlap(far, "cephalothorax", red))


@pytest.mark.parametrize("pixels", [np.full((50, 70, 3), 114, np.uint8), np.zeros((1, 900, 3), np.uint8)])
def test_an_empty_picture_gives_nothing(monkeypatch, pixels):
    assert not predict(monkeypatch, Colours(count=6, trunk_size=60), pixels).animals
