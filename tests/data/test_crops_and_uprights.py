import cv2
import numpy as np
import pytest
from PIL import Image

from crayfish_mm import Predictor, train
from crayfish_mm.config import load_config
from crayfish_mm.data import geometry
from crayfish_mm.data.examples import AugmentedImages, PlainImages
from crayfish_mm.data.label_statistics import has_upright, learnt_sizes, size_for_detail
from crayfish_mm.data.records import Instance, Record
from crayfish_mm.training.scaling import chosen_before, chosen_for
from crayfish_mm.training.settings import Settings
from tests.toys import quick

FAST = "configs/dhbc/dhbc_fast.py"
MOVES = load_config(FAST)["data"]["augment"][:4]


def bar(label, x, y, width, height):
    box = (x, y, x + width, y + height)
    return Instance(label, box, [[geometry.rectangle(*box)]])


def photograph(tmp_path, width, height, instances):
    pixels = np.zeros((height, width, 3), np.uint8)
    for each in instances:
        x1, y1, x2, y2 = each.box
        pixels[y1:y2, x1:x2, int(each.label == "wheel")] = 255
    Image.fromarray(pixels).save(tmp_path / "a.png")
    return Record("a.png", tmp_path / "a.png", width, height, instances)


def pairs(first, second, turns):
    """A picture for each turn, with `second` 100 pixels from `first` in that direction."""
    places = [(200 + 100 * np.cos(turn), 200 + 100 * np.sin(turn)) for turn in turns]
    return [Record("a", b"", 512, 512, [bar(first, 200, 200, 40, 40), bar(second, *at, 40, 40)]) for at in places]


@pytest.mark.parametrize("seed", range(6))
def test_a_crop_has_labels_on_all_that_it_shows_and_on_nothing_else(tmp_path, seed):
    instances = [bar("leg", x, y, 60, 16) for x in range(20, 1100, 130) for y in range(20, 780, 90)]
    plain = PlainImages([photograph(tmp_path, 1200, 800, instances)], 608, "letterbox")
    pixels, labels = AugmentedImages(plain, ["leg"], MOVES, True, seed, 9, mask_stride=1, crop_size=128)[0, 0, 0]
    taught = np.zeros((128, 128), bool)
    for (x, y, width, height), crop in zip(labels.mask_windows, labels.mask_crops, strict=True):
        taught[y : y + height, x : x + width] |= crop > 127
    shown = cv2.subtract(pixels[..., 0], pixels[..., 2]) > 127
    assert shown.sum() > 100 and (shown & taught).sum() > 0.85 * (shown | taught).sum()
    assert plain.window(0, 128).shape == (128, 128, 3)


@pytest.mark.parametrize(("share", "least", "most"), [(1, 40, 40), (0.75, 25, 38), (0, 0, 15)])
def test_upright_pictures_keep_wheels_below_windows(tmp_path, share, least, most):
    record = photograph(tmp_path, 128, 128, [bar("window", 54, 40, 20, 10), bar("wheel", 54, 78, 20, 10)])
    plain = PlainImages([record], 128, "letterbox")
    images = AugmentedImages(plain, ["window", "wheel"], MOVES[1:3], True, 0, 1, upright_share=share)
    steps = [np.diff(images[0, place, 0][1].boxes.reshape(2, 2, 2).mean(1), axis=0)[0] for place in range(40)]
    assert least <= sum(down > 4 * abs(across) for across, down in steps) <= most


def test_an_upright_is_read_from_the_labels_but_never_for_crayfish():
    below, any_way = np.linspace(1.2, 1.9, 20), np.linspace(0, 2 * np.pi, 20)
    assert not has_upright(pairs("window", "wheel", any_way)) and not has_upright(pairs("window", "wheel", below[:3]))
    settings = Settings.of(load_config(FAST))
    assert chosen_for(settings, pairs("window", "wheel", below)).data.upright == "mostly"
    assert chosen_for(settings, pairs("cephalothorax", "abdomen", below)).data.upright is False


@pytest.mark.parametrize(
    ("original", "length", "width", "asked", "wanted"),
    [
        (4032, 900, 80, 640, 640),  # wide enough
        (4032, 120, 9, 640, 2176),  # a tray: 8.4 pixels wide on average, which is to become 4.5
        (4032, 120, 9, 320, 2176),
        (1024, 120, 2, 640, 1024),  # never enlarged
        (4032, 500, 3, 640, 3616),  # it must fit in a crop
        (1024, 400, 3, 640, 640),  # thin, but no tray
    ],
)
def test_the_size_that_keeps_thin_parts_visible(original, length, width, asked, wanted):
    records = [Record("a", b"", original, original // 2, [bar("leg", 10, 10, length, width)])]
    assert size_for_detail(records, asked) == wanted


def test_a_resumed_run_keeps_its_crops_and_a_card_its_sizes():
    records = [Record("a", b"", 4032, 3024, [bar("leg", 10, 10, 120, 9)])]
    settings = Settings.of(load_config(FAST))
    chosen = chosen_for(settings, records)
    assert (chosen.data.img_size, chosen.data.crop_size) == (2176, 640)
    assert chosen.difference(chosen_before(settings, chosen)) is None
    assert learnt_sizes(PlainImages(records, 2016, "letterbox")) == {"leg": [60.2] * 3}


def test_a_run_on_crops_validates_and_predicts_on_whole_pictures(toys, tmp_path):
    changes = {"data.img_size": 160, "data.crop_size": 64, "model.backbone.pretrained": False}
    predictor = Predictor(train(FAST, cfg_options=quick(toys, tmp_path, epochs=1) | changes).best)
    assert (predictor.card.img_size, predictor.card.crop_size) == (160, 64)
    assert 50 < predictor.card.sizes["disc"][1] < 80  # The discs are 36 to 52 px wide, in pictures of 128 to 160.
