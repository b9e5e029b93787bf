from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crayfish_mm.detection import tiles
from crayfish_mm.detection.model_limits import limit_reached
from crayfish_mm.detection.tiles import tiled_outputs
from tests.streams import card

DETR = replace(card(decoder="boxes"), img_size=256, nms_iou=None, sizes={"block": [50, 60, 70]})


def find_blocks(pixels):
    """Like a network, it also reports the piece of a block that a tile's edge leaves, and its picture of them."""
    red = (pixels[..., 0] > 200).astype(np.uint8)
    x, y, width, height, _ = cv2.connectedComponentsWithStats(red)[2][1:].T
    boxes = np.c_[x, y, x + width, y + height].astype(np.float32)
    outputs = {"boxes": boxes, "scores": np.full((len(x), 1), 0.9, np.float32), "coefficients": boxes[:, :1]}
    return outputs | {"prototypes": red[::4, ::4, None].astype(np.float32)}


def only_boxes(pixels):
    return {name: array for name, array in find_blocks(pixels).items() if name in ("boxes", "scores")}


def blocks(seed, height, width):
    pixels, rng = np.zeros((height, width, 3), np.uint8), np.random.default_rng(seed)
    for y, x in np.mgrid[: height - 70 : 70, : width - 70 : 70].reshape(2, -1).T + rng.integers(0, 25, 2):
        pixels[y : y + 40, x : x + 40] = 255
    return pixels


@given(st.integers(1, 256), st.integers(2, 48), st.integers(0, 8))
def test_tiles_answer_for_each_pixel_once_and_see_a_margin_around_it(length, side, margin):
    length, side, margin = 32 * length, 32 * side, 32 * min(margin, side // 3)
    spans = tiles._spans(length, side, margin)
    assert (spans[0].low, spans[-1].high) == (0, length) and all(a.high == b.low for a, b in pairwise(spans))
    assert len({span.end - span.start for span in spans}) == 1
    for start, end, low, high in spans:
        assert 0 <= start <= max(low - margin, 0) and min(high + margin, length) <= end <= length
        assert end - start <= side and start % 32 == 0 and low < high


@pytest.mark.parametrize("seed", range(8))
def test_a_detr_gives_each_object_once_and_whole(seed):
    pixels = blocks(seed, 640, 896)
    found = tiled_outputs(only_boxes, DETR, pixels)
    assert len(set(found["tiles"])) > 8
    assert sorted(found["boxes"].tolist()) == sorted(only_boxes(pixels)["boxes"].tolist())


def test_prototypes_are_joined_into_one_map():
    pixels = blocks(0, 1600, 3200)
    found, whole = tiled_outputs(find_blocks, card(), pixels), find_blocks(pixels)
    assert len(set(found["tiles"])) == 6 and (found["prototypes"] == whole["prototypes"]).all()
    assert np.array_equal(np.unique(found["boxes"], axis=0), np.unique(whole["boxes"], axis=0))


def test_the_limit_on_queries_holds_for_each_tile():
    found = tiled_outputs(only_boxes, DETR, blocks(0, 640, 896))
    few, enough = (replace(DETR, config={"model": {"queries": count}}) for count in (8, 60))
    assert len(found["boxes"]) > 60 and limit_reached(few, found, 0.5) and not limit_reached(enough, found, 0.5)
