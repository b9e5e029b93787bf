from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import shapely
from pycocotools import mask as coco_mask

from crayfish_mm.animals.sexing import SexRule, sex_animals
from crayfish_mm.data.sample.labels import gonad_shapes, part_shapes
from crayfish_mm.data.sample.painting import Coat, Light, paint, random_light
from crayfish_mm.data.sample.scenes import HEIGHT, WIDTH, draw_scene
from crayfish_mm.detection.shapes import pieces_to_rle

PARTS = ("cephalothorax", "abdomen", "claw", "walking_leg")


@pytest.fixture(scope="module")
def from_above():
    return [draw_scene(3, index) for index in range(8)]


@pytest.fixture(scope="module")
def from_below():
    return [draw_scene(3, index, from_below=True) for index in range(40)]


def labelled(shapes):
    return coco_mask.decode(pieces_to_rle([[np.array(shape["points"])] for shape in shapes], HEIGHT, WIDTH)) > 0


def painted(scene, number, label):
    """The pixels that the painter gives one animal's parts of one kind: those are made white, and all else black."""
    canvas = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    coat = Coat(np.arange(256, dtype=np.float32).repeat(3).reshape(256, 3), gloss=0, variant=0)
    even = Light(np.ones_like(random_light(np.random.default_rng(0)).table), 0j, 0)
    for index, animal in enumerate(scene.animals):
        parts = [
            replace(
                part,
                plates=[replace(p, pale=99 if (index, part.label) == (number, label) else -99) for p in part.plates],
            )
            for part in animal.parts
        ]
        paint(canvas, replace(animal, parts=parts, antennae=[]), coat, even)
    return canvas[..., 0] > 110


@pytest.mark.filterwarnings("ignore:__array__ implementation")
@pytest.mark.parametrize(("label", "least_iou"), list(zip(PARTS, (0.95, 0.95, 0.9, 0.88), strict=True)))
def test_outlines_follow_the_painted_pixels(from_above, label, least_iou):
    for scene in from_above[:4]:
        shapes = [shape for shape in part_shapes(scene) if (shape["animal"], shape["label"]) == (0, label)]
        mask, pixels = labelled(shapes), painted(scene, 0, label)
        assert (mask & pixels).sum() >= least_iou * (mask | pixels).sum()
        assert np.argwhere(mask).mean(axis=0) == pytest.approx(np.argwhere(pixels).mean(axis=0), abs=2)


def test_a_group_is_one_part_and_no_two_overlap(from_above):
    cut = 0
    for scene in from_above:
        shapes = part_shapes(scene)
        groups = {(shape["group_id"], shape["animal"], shape["label"]) for shape in shapes}
        assert len(groups) == len({shape["group_id"] for shape in shapes})
        for (_, label), count in Counter(group[1:] for group in groups).items():
            assert count <= {"claw": 2, "walking_leg": 8}.get(label, 1)
        polygons = [shapely.make_valid(shapely.Polygon(shape["points"])) for shape in shapes]
        assert shapely.union_all(polygons).area > 0.995 * shapely.area(polygons).sum()
        cut += len(shapes) - len(groups)
    assert cut, "some parts should be cut in two by others"


def test_legs_are_about_four_pixels_wide_at_half_size(from_above):
    shapes = [shape for scene in from_above for shape in part_shapes(scene) if shape["label"] == "walking_leg"]
    legs = [shapely.Polygon(shape["points"]) for shape in shapes]
    assert np.median(shapely.length(shapely.maximum_inscribed_circle(legs))) >= 4


def test_true_boxes_give_the_drawn_sex(from_below):
    drawn = Counter()
    for scene in from_below:
        shapes = gonad_shapes(scene)
        boxes, labels = [np.ravel(shape["points"]) for shape in shapes], [shape["label"] for shape in shapes]
        numbers = {tuple(box): shape["animal"] for box, shape in zip(boxes, shapes, strict=True)}
        found = {
            numbers[animal.box]: animal.sex for animal in sex_animals(boxes, np.ones(len(boxes)), labels, SexRule())
        }
        assert found == {number: animal.parts[-1].label for number, animal in enumerate(scene.animals)}
        drawn.update(found.values())
    assert min(drawn["female"], drawn["male"]) > 20


def test_gonads_are_small_and_wholly_visible(from_below):
    for scene in from_below:
        for shape in gonad_shapes(scene):
            if shape["label"] != "cray":
                outline = np.concatenate([p.outline for p in scene.animals[shape["animal"]].parts[-1].plates])
                whole = [outline.real.min(), outline.imag.min(), outline.real.max(), outline.imag.max()]
                assert np.ravel(shape["points"]) == pytest.approx(whole, abs=1)
                assert 11 < np.ptp(shape["points"], axis=0).max() * 320 / WIDTH < 24


def test_leaving_out_gonads_changes_nothing_else(from_below):
    for index, scene in enumerate(from_below[:6]):
        bare, shapes = draw_scene(3, index, from_below=True, gonads=False), gonad_shapes(scene)
        assert gonad_shapes(bare) == [shape for shape in shapes if shape["label"] == "cray"]
        difference = np.abs(scene.pixels.astype(int) - bare.pixels).max(axis=2)
        for (x1, y1), (x2, y2) in (np.int64(shape["points"]) for shape in shapes if shape["label"] != "cray"):
            assert difference[y1:y2, x1:x2].mean() > 20
            difference[max(y1 - 9, 0) : y2 + 10, max(x1 - 9, 0) : x2 + 10] = 0  # With its contact shadow.
        assert not difference.any()
