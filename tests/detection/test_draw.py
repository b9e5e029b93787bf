import numpy as np

from crayfish_mm.common.images import Photo
from crayfish_mm.data.geometry import rectangle
from crayfish_mm.detection.draw import class_colour, draw_instances

BLACK = Photo(np.zeros((200, 300, 3), np.uint8), 1200, 800)
BOX = [400, 200, 800, 600]


def test_an_outline_is_tinted_where_the_original_says_and_its_hole_is_not():
    piece = [rectangle(*BOX), rectangle(560, 360, 640, 440)]
    picture = draw_instances(BLACK, ["b"], [BOX], [[piece]], classes=["a", "b"])
    assert np.allclose(picture[70, 120], np.multiply(class_colour(1), 0.3), atol=1)
    assert not picture[100, 150].any()
    assert not picture[155:].any()
    assert not BLACK.pixels.any()


def test_a_box_is_not_filled():
    picture = draw_instances(BLACK, ["a"], [BOX], scores=[0.5])
    assert tuple(picture[100, 100]) == class_colour(0)
    assert not picture[100, 150].any()


def test_chinese_names_have_glyphs_of_their_own():
    pictures = {draw_instances(BLACK, [name], [BOX]).tobytes() for name in "螯头胸甲腹步足虾雌雄\U000f0000"}
    assert len(pictures) == 11


def test_nothing_and_things_beyond_the_picture_are_drawn_without_fuss():
    assert not draw_instances(BLACK, [], []).any()
    far = [[-900, -900, -500, -500], [5000, 5000, 6000, 6000]]
    tiny = Photo(np.zeros((2, 2, 3), np.uint8), 2, 2)
    assert draw_instances(tiny, ["a\n" * 999, ""], far, [[[rectangle(*box)]] for box in far]).shape == (2, 2, 3)


def test_a_crowd_has_a_key_in_place_of_tags():
    boxes = [[x, 400, x + 20, 500] for x in range(100, 1100, 25)]
    picture = draw_instances(BLACK, ["leg"] * len(boxes), boxes)
    assert picture[:20].any()
    assert not picture[20:96].any()
