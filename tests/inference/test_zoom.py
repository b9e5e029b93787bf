"""The network here finds red squares, but only those of about the size that it "learnt"."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image

from crayfish_mm import CrayfishError, Predictor
from crayfish_mm.data.sample.trays import draw_tray
from crayfish_mm.inference import predictor as predictor_module
from crayfish_mm.inference.zoom import SteadyZoom
from tests.streams import card

SIDE = 32
CARD = replace(card(decoder="boxes"), img_size=256, sizes={"block": [40, 45, 50]})


class Network:
    def __init__(self, model_card):
        self.card, self.calls = model_card, 0

    def __call__(self, pixels):
        self.calls += 1
        red = (pixels[..., 0].astype(int) - pixels[..., 2] > 100).astype(np.uint8)
        x, y, width, height, _ = cv2.connectedComponentsWithStats(red)[2][1:].T
        scores = 0.95 * np.exp(-2 * np.log(np.maximum(width, height) / SIDE) ** 2)
        return {"boxes": np.c_[x, y, x + width, y + height].astype(np.float32), "scores": scores[:, None]}


@pytest.fixture(params=[CARD, replace(CARD, sizes={})], ids=["with sizes", "from 0.2.0"])
def predictor(request, monkeypatch):
    monkeypatch.setattr(predictor_module, "_open", lambda *_: Network(request.param))
    return Predictor("model.onnx")


def tray(width, side, count):
    pixels = np.full((width * 3 // 4, width, 3), 120, np.uint8)
    places = np.mgrid[side // 2 : len(pixels) - side : 2 * side, side // 2 : width - side : 2 * side].reshape(2, -1).T
    corners = np.random.default_rng(0).permutation(places)[:count, ::-1]
    for x, y in corners:
        pixels[y : y + side, x : x + side] = (230, 20, 20)
    return pixels, corners


@pytest.mark.parametrize(("width", "side", "count"), [(512, 16, 40), (512, 200, 1), (2048, 40, 200), (3200, 40, 1)])
def test_objects_of_any_size_are_each_found_once(predictor, tmp_path, width, side, count):
    pixels, corners = tray(width, side, count)
    Image.fromarray(pixels).save(tmp_path / "tray.jpg", quality=95)
    for source in (pixels, tmp_path / "tray.jpg"):  # The file is first decoded at a small size.
        result = predictor(source)
        assert len(result) == count and result.zoom != 1
        assert np.abs(result.boxes[:, None, :2] - corners).max(axis=2).min(axis=0).max() < 0.1 * side


def test_an_ordinary_photograph_takes_one_pass(predictor):
    result = predictor(tray(512, 64, 3)[0])
    assert (len(result), result.zoom, predictor.network.calls) == (3, 1, 1)


def test_an_empty_photograph_is_searched_in_few_passes(predictor):
    result = predictor(tray(4032, 64, 0)[0])
    assert (len(result), result.zoom) == (0, 1) and predictor.network.calls < 20


def test_a_given_zoom_is_kept(predictor):
    predictor.zoom = 1
    assert len(predictor(tray(512, 16, 40)[0])) == 0 and predictor.network.calls == 1
    with pytest.raises(CrayfishError, match="zoom must be"):
        Predictor("model.onnx", zoom=0)


def test_a_camera_settles_its_zoom_and_an_empty_belt_does_not_unsettle_it(predictor):
    camera, full, empty = SteadyZoom(), tray(512, 16, 5)[0], tray(512, 16, 0)[0]
    counts = [len(predictor(frame, camera=camera)) for frame in [empty] * 3 + [full] * 20]
    assert counts[10:] == [5] * 13
    before = predictor.network.calls
    counts = [len(predictor(frame, camera=camera)) for frame in [empty] * 30 + [full] * 2]
    assert counts[-2:] == [5, 5] and predictor.network.calls == before + 32


def test_a_smaller_input_size_is_not_zoomed_back():
    assert CARD.at_size(128).sizes == {"block": [20, 22.5, 25]} and CARD.at_size(512).sizes == CARD.sizes


@pytest.mark.slow
def test_the_starter_measures_a_tray(hub):
    result = Predictor("starter")(draw_tray(5, 18, 1280).pixels)
    assert len(result.animals) == 18 and sum(not animal.doubts for animal in result.animals) >= 17
