import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_mask

from crayfish_mm.data.examples import AugmentedImages, PlainImages
from crayfish_mm.data.geometry import bounds, rectangle
from crayfish_mm.data.records import Instance, Record
from crayfish_mm.detection.shapes import pieces_to_rle

CLASSES = ["head", "tail", "loner"]
# The tail is in two pieces, of which only the second touches the head.
ANIMALS = [
    [[rectangle(20, 20, 40, 40)]],
    [[rectangle(75, 24, 85, 36)], [rectangle(40, 24, 55, 36)]],
    [[np.array([[100.0, 100], [130, 104], [110, 125]])]],
]
PASTE = [dict(type="PasteAnimals", count=4)]


def scenes(folder, shapes, augment=PASTE, seed=0, **flags):
    """Each class fills a colour channel of its own, on black."""
    path = folder / "animals.png"
    Image.fromarray(np.dstack([coco_mask.decode(pieces_to_rle(each, 192, 192)) * 255 for each in shapes])).save(path)
    instances = [Instance(name, bounds(each), each, **flags) for name, each in zip(CLASSES, shapes, strict=True)]
    images = PlainImages([Record(path.name, path, 192, 192, instances)], 192, "letterbox")
    return AugmentedImages(images, CLASSES, augment, masks=True, seed=seed, epochs=1, mask_stride=2)


@given(st.integers(0, 10_000))
def test_whole_animals_arrive_with_their_labels_and_cover_none(tmp_path_factory, seed):
    pixels, labels = scenes(tmp_path_factory.mktemp("paste"), ANIMALS, seed=seed)[0, 0, 0]
    heads, tails, loners = np.bincount(labels.class_ids)
    assert heads == tails and heads + loners > 2
    painted = np.zeros((96, 96, 3))
    for _, label, (left, top, width, height), crop in zip(
        labels.boxes, labels.class_ids, labels.mask_windows, labels.mask_crops, strict=True
    ):
        painted[top : top + height, left : left + width, label] += crop / 255
    assert np.abs(cv2.resize(pixels / 255, (96, 96), interpolation=cv2.INTER_AREA) - painted).max() < 0.75
    assert painted.sum((0, 1)) == pytest.approx(pixels.sum((0, 1)) / 255 / 4, rel=0.04)


@pytest.mark.parametrize("flags", [{"outlined": False}, {"crowd": True}])
def test_bare_boxes_and_crowds_are_not_pasted(tmp_path, flags):
    with_paste, without = (scenes(tmp_path, ANIMALS, augment, **flags)[0, 0, 0][0] for augment in (PASTE, []))
    assert (with_paste == without).all()


def test_an_animal_that_the_edge_cuts_is_not_pasted(tmp_path):
    cut = [[[rectangle(0, 20, 30, 40)]], [[rectangle(30, 24, 55, 36)]], [[rectangle(170, 170, 192, 190)]]]
    assert len(scenes(tmp_path, cut)[0, 0, 0][1].boxes) == 3
