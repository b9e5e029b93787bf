import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import ImageOps
from PIL.Image import fromarray
from pycocotools import mask as coco_mask

from crayfish_mm.data import geometry
from tests.data.labelled import mask_of

seeds = st.integers(0, 2**32 - 1)
small_masks = arrays(bool, st.tuples(st.integers(1, 9), st.integers(1, 9)))
speckles = st.builds(lambda seed, p: np.random.default_rng(seed).random((47, 61)) < p, seeds, st.floats(0, 1))


@given(small_masks | speckles, st.integers(0, 4000), st.integers(0, 20))
def test_a_bitmap_comes_back_pixel_for_pixel(mask, left, top):
    expected = np.pad(mask, ((top, 0), (left, 0)))
    pieces = geometry.mask_to_pieces(mask, left, top)
    assert (mask_of(pieces, *expected.shape) == expected).all()
    if mask.any():
        rows, columns = np.nonzero(expected)
        assert geometry.bounds(pieces) == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)


@given(small_masks | speckles, st.integers(0, 300), st.integers(0, 300))
def test_run_lengths_are_read_as_pycocotools_writes_them(mask, before, after):
    mask = np.pad(mask, ((0, after), (before, after)))
    counts = coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    window, left = geometry.rle_window(counts, *mask.shape)
    assert (window == mask[:, left : left + window.shape[1]]).all()
    assert window.sum() == mask.sum()


@pytest.mark.parametrize("counts", ["", "o", "螯", "11", "o" * 50 + "1", [1, 2], [13, -1]])
def test_run_lengths_that_do_not_fill_the_mask_are_refused(counts):
    with pytest.raises(ValueError, match="run lengths"):
        geometry.rle_window(counts, 3, 4)


@given(seeds)
def test_clipping_keeps_the_pixels_inside_even_of_a_tangled_polygon(seed):
    piece = [np.random.default_rng(seed).uniform(-200, 600, (7, 2))]
    inside = geometry.clipped([piece], 400, 300)
    whole = mask_of(geometry.moved([piece], lambda ring: ring + 200), 800, 800)[200:500, 200:600]
    assert (mask_of(inside, 300, 400) ^ whole).mean() < 0.003
    assert all(((ring >= 0) & (ring <= (400, 300))).all() for each in inside for ring in each)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_points_turn_as_pillow_turns_pixels(orientation):
    stored = fromarray(mask_of([[ring := geometry.rectangle(3, 5, 10, 9)]]))
    stored.getexif()[0x0112] = orientation
    upright = np.asarray(ImageOps.exif_transpose(stored))
    turned = geometry.turned_upright(ring, orientation, *upright.shape[::-1])
    assert (mask_of([[turned]], *upright.shape) == upright).all()


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ([[1, 1], [9, 9]], False),
        ([[1, 1], [5, 5], [9, 9]], False),
        ([[1, 1]] * 4, False),
        ([[0, 0], [9, 9], [9, 0], [0, 9]], True),
    ],
)
def test_what_has_area(points, expected):
    assert geometry.has_area([np.array(points, dtype=float)]) == expected
