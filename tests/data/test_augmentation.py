import os

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_mask

from crayfish_mm.common.files import cache_folder
from crayfish_mm.data.cache import prune_cache, resized_pixels
from crayfish_mm.data.examples import AugmentedImages, PlainImages
from crayfish_mm.data.geometry import bounds, rectangle
from crayfish_mm.data.records import Instance, Record
from crayfish_mm.detection.resize import ResizePlan
from crayfish_mm.detection.shapes import pieces_to_rle

CLASSES = ["ring", "pair", "leg"]
SHAPES = [
    [[rectangle(20, 20, 140, 120), rectangle(55, 50, 105, 90)]],
    [[rectangle(170, 20, 220, 70)], [rectangle(250, 60, 300, 110)]],
    [[np.array([[60.0, 140], [72, 130], [200, 222], [188, 232]])]],
]
GEOMETRY = [
    dict(type="Mosaic", prob=0.5),
    dict(type="RandomAffine", scale=0.4, degrees=180, translate=0.2),
    dict(type="RandomFlip", horizontal=0.5, vertical=0.5),
]
STILL = [dict(type="RandomFlip", horizontal=0)]


@pytest.fixture(scope="module")
def picture(tmp_path_factory):
    """Each class fills a colour channel of its own."""
    path = tmp_path_factory.mktemp("shapes") / "shapes.png"
    Image.fromarray(np.dstack([coco_mask.decode(pieces_to_rle(each, 240, 320)) * 255 for each in SHAPES])).save(path)
    return path


def augmented(picture, augment, seed=0, resize="letterbox", epochs=10, **flags):
    instances = [Instance(name, bounds(pieces), pieces, **flags) for name, pieces in zip(CLASSES, SHAPES, strict=True)]
    images = PlainImages([Record("shapes.png", picture, 320, 240, instances)], 160, resize)
    return AugmentedImages(images, CLASSES, augment, masks=True, seed=seed, epochs=epochs)


@given(st.integers(0, 10_000), st.sampled_from(["letterbox", "stretch"]))
def test_masks_and_boxes_follow_the_pixels(picture, seed, resize):
    pixels, labels = augmented(picture, GEOMETRY, seed, resize)[0, 0, 0]
    painted = pixels * (pixels.min(2, keepdims=True) < 40) / 255  # without the grey border
    from_labels, boxed = np.zeros((40, 40, 3)), np.zeros((160, 160, 3), bool)
    for box, label, (left, top, width, height), crop in zip(
        labels.boxes, labels.class_ids, labels.mask_windows, labels.mask_crops, strict=True
    ):
        from_labels[top : top + height, left : left + width, label] += crop / 255
        x1, y1, x2, y2 = box.round().astype(int)
        boxed[max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1, label] = True
        inside = painted[y1:y2, x1:x2, label] > 0.2
        assert all(edge.any() for edge in (inside[:3], inside[-3:], inside[:, :3], inside[:, -3:])), "a loose box"
    # Only slivers at the canvas's edge may go unlabelled.
    error = np.abs(cv2.resize(painted, (40, 40), interpolation=cv2.INTER_AREA) - from_labels)
    assert error[2:-2, 2:-2].max() < 0.35
    assert not ((painted > 0.6) & ~boxed)[8:-8, 8:-8].any()


@pytest.mark.parametrize("augment", [[], [dict(type="GaussianBlur", prob=0)]])
def test_a_picture_that_nothing_moves_lies_where_it_does_in_a_prediction(picture, augment):
    images = augmented(picture, augment)
    (pixels, labels), (_, predicted_from) = images[0, 0, 0], images.images[0]
    assert np.array_equal(pixels[: len(predicted_from)], predicted_from)
    assert labels.boxes[:2].tolist() == [[10, 10, 70, 60], [85, 10, 150, 55]]


def test_transforms_start_from_a_centred_picture(picture):
    _, labels = augmented(picture, STILL)[0, 0, 0]
    assert labels.boxes[:2].tolist() == [[10, 30, 70, 80], [85, 30, 150, 75]]
    assert labels.mask_windows[0].tolist() == [1, 6, 18, 15]
    assert labels.mask_crops[0].sum() * 16 / 255 == pytest.approx((120 * 100 - 50 * 40) / 4, rel=0.03)


@given(st.integers(0, 1000))
def test_bare_boxes_are_never_loosened(picture, seed):
    turn = [dict(type="RandomAffine", scale=0, degrees=180, translate=0)]
    _, labels = augmented(picture, turn, seed, outlined=False)[0, 0, 0]
    assert sorted(labels.boxes[0, 2:] - labels.boxes[0, :2]) == pytest.approx([50, 60])


def test_a_bare_box_is_a_mask_only_in_a_class_without_outlines(picture):
    box = (40, 40, 120, 100)
    kinds = [("ring", True), ("ring", False), ("leg", False)]
    instances = [Instance(name, box, [[rectangle(*box)]], outlined) for name, outlined in kinds]
    images = PlainImages([Record("shapes.png", picture, 320, 240, instances)], 160, "letterbox")
    _, labels = AugmentedImages(images, CLASSES, [], masks=True, seed=0, epochs=1)[0, 0, 0]
    assert [crop.sum() * 16 / 255 for crop in labels.mask_crops] == pytest.approx([1200, 0, 1200], rel=0.01)


def test_a_share_of_the_turns_is_square(picture):
    images = augmented(picture, [dict(type="RandomAffine", scale=0, degrees=180, translate=0, squared=0.5)])
    sides = np.array([np.diff(images[0, index, 0][1].boxes[1].reshape(2, 2), axis=0)[0] for index in range(60)])
    assert 20 <= (np.abs(np.sort(sides) - (45, 65)).max(1) < 0.01).sum() <= 40


def test_crowds_are_greyed_out_and_not_learnt(picture):
    pixels, labels = augmented(picture, STILL, crowd=True)[0, 0, 0]
    assert len(labels.boxes) == 0
    assert pixels[35, 15].tolist() == [114] * 3


def test_an_image_depends_only_on_its_key_and_mosaic_stops(picture):
    images = augmented(picture, [dict(type="Mosaic", prob=1.0, off_last=0.2)])
    assert (images[3, 1, 0][0] == images[3, 1, 0][0]).all()
    assert (images[3, 1, 0][0] != images[4, 1, 0][0]).any()
    plain = augmented(picture, STILL)[0, 0, 0][0]
    assert [(images[epoch, 0, 0][0] == plain).all() for epoch in (7, 8, 9)] == [False, True, True]


@pytest.mark.parametrize("kind", ["RandomHSV", "GaussianBlur", "GaussianNoise", "SaltAndPepper"])
def test_pixel_transforms_change_pixels_and_no_labels(picture, kind):
    (before, labels), (after, same) = (augmented(picture, [dict(type=kind, prob=p)])[0, 0, 0] for p in (0, 1))
    assert after.dtype == np.uint8
    assert 0 < np.abs(after.astype(int) - before).mean() < 40
    assert same.boxes.tolist() == labels.boxes.tolist()


def test_the_cache_notices_a_replaced_photograph_and_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("CRAYFISH_CACHE", str(tmp_path / "cache"))
    record, plan = Record("a.bmp", tmp_path / "a.bmp", 128, 64, []), ResizePlan.fit(128, 64, 64, "letterbox")
    for when, level in enumerate((10, 200)):
        Image.new("RGB", (128, 64), (level,) * 3).save(record.source)
        os.utime(record.source, (when, when))
        assert resized_pixels(record, plan).mean() == level
    monkeypatch.setattr("crayfish_mm.data.cache.read_image", None)
    assert resized_pixels(record, plan).mean() == 200
    prune_cache(limit=7000)
    assert len(list(cache_folder("").rglob("*.npy"))) == 1


@pytest.mark.parametrize("seed", range(4))
def test_a_hidden_gonad_leaves_neither_pixels_nor_label(tmp_path, seed):
    pixels = np.full((64, 64, 3), 60, np.uint8)
    pixels[28:36, 28:36] = 255
    Image.fromarray(pixels).save(tmp_path / "a.png")
    boxes = {"cray": (4, 4, 60, 60), "male": (28, 28, 36, 36)}
    instances = [Instance(name, box, [[rectangle(*box)]], outlined=False) for name, box in boxes.items()]
    plain = PlainImages([Record("a.png", tmp_path / "a.png", 64, 64, instances)], 64, "stretch")
    for classes, labels_left, brightest in ((["cray", "female", "male"], [0], 60), (["cray", "male"], [0, 1], 255)):
        images = AugmentedImages(plain, classes, [dict(type="HideGonads", prob=1)], masks=False, seed=seed, epochs=1)
        shown, labels = images[0, 0, 0]
        assert labels.class_ids.tolist() == labels_left
        assert int(shown.max()) == pytest.approx(brightest, abs=8)
    glaring = [dict(type="HideGonads", prob=1, glare=1)]
    shown, _ = AugmentedImages(plain, ["cray", "female", "male"], glaring, masks=False, seed=seed, epochs=1)[0, 0, 0]
    assert shown[18:46, 18:46].max() > 100  # The glare is on the place or beside it.
    assert shown[:6].max() == 60
