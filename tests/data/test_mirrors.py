"""Left and right classes under a mirror."""

import cv2
import numpy as np
import pytest
from PIL import Image

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.data.examples import AugmentedImages, PlainImages
from crayfish_mm.data.geometry import rectangle
from crayfish_mm.data.records import Instance, Record
from crayfish_mm.data.transforms.sides import Sides
from crayfish_mm.registry import TRANSFORMS

PARTS = [(50, 44, 78, 84), (36, 44, 50, 58), (78, 44, 92, 58)]  # a body, and a claw on each side of its front
FLIPS = dict(type="RandomFlip", horizontal=0.5, vertical=0.5)
TURNS = dict(type="RandomAffine", scale=0.1, degrees=180, translate=0)
PASTE = dict(type="PasteAnimals", count=3, scale=0.1, margin=2)


@TRANSFORMS.register_module(force=True)
class TransposeSome:
    """A user's transform, which edits each matrix in place and knows nothing of sides."""

    def __call__(self, scene):
        for layer in scene.layers:
            if scene.rng.random() < 0.5:
                layer.matrix[:, :2] = layer.matrix[:, 1::-1].copy()


AUGMENTS = {
    "horizontal": [dict(type="RandomFlip", horizontal=0.5)],
    "vertical": [dict(type="RandomFlip", horizontal=0, vertical=0.5)],
    "both": [TURNS, FLIPS],
    "paste": [PASTE],
    "flip and paste": [FLIPS, PASTE, FLIPS],
    "mosaic": [FLIPS, dict(type="Mosaic", prob=0.7), FLIPS],
    "own": [dict(type="Mosaic", prob=0.7), dict(type="TransposeSome")],
}


@pytest.fixture(scope="module")
def draw(tmp_path_factory):
    """Pictures of an animal with a red body, a green left claw and a blue right claw."""
    pixels = np.zeros((128, 128, 3), np.uint8)
    for channel, (x1, y1, x2, y2) in enumerate(PARTS):
        pixels[y1:y2, x1:x2, channel] = 255
    Image.fromarray(pixels).save(path := tmp_path_factory.mktemp("sides") / "animal.png")

    def drawn(classes, augment, **options):
        instances = [Instance(name, box, [[rectangle(*box)]]) for name, box in zip(classes, PARTS, strict=True)]
        plain = PlainImages([Record(path.name, path, 128, 128, instances)], 256, "letterbox")
        images = AugmentedImages(plain, classes, augment, masks=True, seed=0, epochs=100, **options)
        return [images[0, position, 0] for position in range(24)]

    return drawn


def claws(pictures):
    """For each claw of a whole animal: its class, the side that it is seen on, and the side that it was drawn on."""
    found = []
    for pixels, labels in pictures:
        whole = (labels.boxes.min(1) > 0) & (labels.boxes.max(1) < len(pixels))
        centres = (labels.boxes[:, :2] + labels.boxes[:, 2:]) / 2
        for body in np.flatnonzero(labels.class_ids[:-2] == 0):
            if whole[body : body + 3].all() and labels.class_ids[body + 1 : body + 3].all():
                ahead = centres[body + 1 : body + 3].mean(0) - centres[body]
                for claw in (body + 1, body + 2):
                    x, y = centres[claw] - centres[body]
                    colour = cv2.getRectSubPix(pixels, (1, 1), centres[claw].tolist()).argmax()
                    found.append((labels.class_ids[claw], 1 if ahead[0] * y < ahead[1] * x else 2, colour))
    assert len(found) >= 10
    return np.array(found).T


@pytest.mark.parametrize("augment", AUGMENTS)
def test_a_claw_is_labelled_with_the_side_that_it_is_seen_on(draw, augment):
    labelled, seen, drawn = claws(draw(["body", "left_claw", "right_claw"], AUGMENTS[augment]))
    assert (labelled == seen).all()
    assert 0 < (seen != drawn).mean() < 1, "some animals are mirrored, and some are not"


def test_a_pair_named_in_the_config_is_swapped(draw):
    labelled, seen, drawn = claws(draw(["body", "port", "starboard"], [FLIPS], mirror_pairs=[["port", "starboard"]]))
    assert (labelled == seen).all()
    assert (seen != drawn).any()


@pytest.mark.parametrize("augment", AUGMENTS)
def test_nothing_is_mirrored_when_a_side_has_no_partner(draw, augment):
    labelled, seen, drawn = claws(draw(["body", "left_claw", "other"], AUGMENTS[augment]))
    assert (labelled == seen).all()
    assert (seen == drawn).all()


def test_animals_are_still_pasted_when_nothing_may_be_mirrored(draw):
    free, unmirrored = (draw(["body", name, "other"], [PASTE]) for name in ("claw", "left_claw"))
    assert sum(len(labels.boxes) for _, labels in unmirrored) > 0.8 * sum(len(labels.boxes) for _, labels in free)


def test_pairs_change_only_the_classes_of_what_is_drawn(draw):
    augment = [dict(type="Mosaic", prob=0.5), TURNS, FLIPS, PASTE]
    plain, sided = draw(["body", "bright", "leftover"], augment), draw(["body", "左螯", "右螯"], augment)
    for (pixels, labels), (same_pixels, same_labels) in zip(plain, sided, strict=True):
        assert np.array_equal(pixels, same_pixels)
        assert np.array_equal(labels.boxes, same_labels.boxes)
    labelled, _, drawn = claws(plain)
    assert (labelled == drawn).all()


@pytest.mark.parametrize(
    "pair",
    [
        "left,right",
        "left_claw,right_claw",
        "Left Claw,right-claw",
        "front_left_door,front_right_door",
        "LeftClaw,RightClaw",
        "frontLeftDoor,frontRightDoor",
        "LEFTCLAW,RIGHTCLAW",
        "clawleft,clawright",
        "leftclaw,right_claw",
        "claw_L,claw_R",
        "l.claw,r.claw",
        "clawL,clawR",
        "LClaw,RClaw",
        "claw (lt),claw (rt)",
        "leg_L2,leg_R2",
        "L,R",
        "left_claw,claw_R",
        "left_bright_spot,right_bright_spot",
        "left_claw_right_finger,right_claw_left_finger",
        "左螯,右螯",
        "前左门,前右门",
        "螯\uff08左\uff09,螯(右)",
        "螯\uff2c,螯\uff32",
        "sinistral,dextral",
    ],
)
def test_names_that_are_a_pair(pair):
    left, right = pair.split(",")
    assert Sides.of(["claw", right, "bright", "leg_3", left]) == Sides({left: right, right: left}, [])


def test_each_name_finds_its_own_partner():
    names = ["left_claw", "claw_L", "leg_L1", "leg_L2", "leg_R2", "leg_R1", "claw_R", "right_claw"]
    assert Sides.of(names).partners == dict(zip(names, reversed(names), strict=True))


@pytest.mark.parametrize(
    "names",
    [
        "bright,leftover,upright,cleft,copyright",
        "lice,rice,lock,rock",
        "S,M,L,XL",
        "size_M,size_L",
        "L1,L2,L3",
        "L. vannamei,Lèvre",
        "L_vannamei,P_monodon",
        "A,B,C,L,R",
        "左右螯,left_and_right_claws",
    ],
)
def test_names_without_a_side(names):
    assert Sides.of(names.split(",")).summary() is None


@pytest.mark.parametrize("name", ["left_claw", "RightClaw", "claw_L", "R-claw", "左螯"])
def test_a_side_without_a_partner_is_named(name):
    sides = Sides.of(["body", name, "left_eye", "right_eye"])
    assert sides.unpaired == [name]
    assert f"not mirrored, because no class is the other side of {name}." in sides.summary()


def test_two_candidates_are_no_partner():
    assert Sides.of(["left_claw", "Left Claw", "right_claw"]).partners == {}


def test_named_pairs_come_before_names_and_add_to_them():
    classes = ["right_whale", "left_eye", "right_eye", "left_claw", "crusher"]
    sides = Sides.of(classes, [["right_whale", "right_whale"], ["crusher", "left_claw"]])
    assert sides.summary().endswith("swapped: left_eye and right_eye; left_claw and crusher")


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([["port", "starbord"]], "no class 'starbord'. Did you mean 'starboard'"),
        ([["port", "starboard"], ["bow", "port"]], "'port' is paired with both 'starboard' and 'bow'"),
        ([["port"]], "two class names"),
    ],
)
def test_bad_pairs_are_refused(pairs, message):
    with pytest.raises(CrayfishError, match=message):
        Sides.of(["port", "starboard", "bow"], pairs)
