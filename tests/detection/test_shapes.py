import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

from crayfish_mm.detection.shapes import pieces_to_rle


def star(rng, centre, low, high):
    turn = np.linspace(0, 2 * np.pi, 12, endpoint=False) + rng.uniform()
    return centre + np.stack([np.cos(turn), np.sin(turn)], 1) * rng.uniform(low, high, (12, 1))


def by_coco(ring):
    return coco_mask.decode(coco_mask.frPyObjects([ring.ravel().tolist()], 90, 120))[..., 0] > 0


@given(st.integers(0, 10_000))
def test_holes_are_subtracted_and_pieces_united(seed):
    rng = np.random.default_rng(seed)
    outer, other = star(rng, (50, 45), 35, 55), star(rng, (100, 45), 10, 25)
    holes = [star(rng, (x, 45), 3, 9) for x in (36, 62)]
    wanted = by_coco(outer) & ~by_coco(holes[0]) & ~by_coco(holes[1]) | by_coco(other)
    assert (coco_mask.decode(pieces_to_rle([[outer, *holes], [other]], 90, 120)) == wanted).all()


def test_a_thin_strip_has_its_true_area():
    strip = np.array([[10, 10], [13, 10], [13, 70], [10, 70]], float)
    assert coco_mask.area(pieces_to_rle([[strip]], 90, 120)) == 180
