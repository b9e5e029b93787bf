import json

import numpy as np
import pytest

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import read_image
from crayfish_mm.data.formats import read_dataset
from crayfish_mm.data.formats.labelme import write_labelme
from tests.data.labelled import (
    boxes,
    kinds,
    labelme,
    mask_of,
    mask_shape,
    png,
    scan,
    shape,
    square,
    texture,
    write,
    write_image,
)  # fmt: skip

X_ANYLABELING = {"difficult": False, "attributes": {}, "kie_linking": []}


def spotted(tmp_path, orientation, shapes, **keys):
    """Stored as 40x30 with a white spot from (4, 6) to (14, 12)."""
    pixels = np.zeros((30, 40, 3), np.uint8)
    pixels[6:12, 4:14] = 255
    labelme(tmp_path / "a.jpg", shapes, pixels, orientation, **keys)


def on_the_spot(dataset):
    (record,) = dataset.records
    spot = read_image(record.source).pixels[..., 0] > 128
    return (mask_of(record.instances[0].pieces, record.height, record.width) == spot).all()


RAW_SPOT = [[4, 6], [14, 12]]
UPRIGHT_SPOT = {
    1: RAW_SPOT, 2: [[26, 6], [36, 12]], 3: [[26, 18], [36, 24]], 4: [[4, 18], [14, 24]],
    5: [[6, 4], [12, 14]], 6: [[18, 4], [24, 14]], 7: [[18, 26], [24, 36]], 8: [[6, 26], [12, 36]],
}  # fmt: skip


@pytest.mark.parametrize("orientation", range(1, 9))
def test_points_are_in_the_upright_frame(tmp_path, orientation):
    width, height = (30, 40) if orientation > 4 else (40, 30)
    shapes = [shape(points=UPRIGHT_SPOT[orientation], kind="rectangle")]
    spotted(tmp_path, orientation, shapes, imageWidth=width, imageHeight=height)
    dataset = read_dataset(tmp_path)
    assert on_the_spot(dataset)
    assert not dataset.problems


@pytest.mark.parametrize("orientation", range(1, 9))
def test_before_version_3_7_points_are_in_the_raw_frame(tmp_path, orientation):
    spotted(tmp_path, orientation, [shape(points=RAW_SPOT, kind="rectangle")], version="3.5.0", lineColor=[0, 0, 0, 0])
    assert on_the_spot(read_dataset(tmp_path))


def test_a_size_that_fits_only_the_raw_frame_is_followed_and_reported(tmp_path):
    spotted(tmp_path, 6, [shape(points=RAW_SPOT, kind="rectangle")], imageWidth=40, imageHeight=30)
    dataset = read_dataset(tmp_path)
    assert on_the_spot(dataset)
    assert "a.json: declares 40x30, but a.jpg is 30x40" in str(dataset.problems[0])


def test_any_other_size_is_an_error_unless_scaling_is_asked_for(tmp_path):
    spotted(tmp_path, 1, [shape(points=[[8, 12], [28, 24]], kind="rectangle")], imageWidth=80, imageHeight=60)
    with pytest.raises(CrayfishError, match=r"a.json: declares 80x60, but a.jpg is 40x30(.|\n)*crayfish data check"):
        read_dataset(tmp_path)
    assert on_the_spot(scan(tmp_path, frame="scaled"))


def test_x_anylabeling_on_an_upside_down_photograph_needs_the_user_to_say(tmp_path):
    shapes = [shape(points=RAW_SPOT, kind="rectangle", **X_ANYLABELING)]
    spotted(tmp_path, 3, shapes, version="3.2.6", imageWidth=40, imageHeight=30)
    assert kinds(scan(tmp_path)) == [("error", "unknown-frame")]
    assert on_the_spot(scan(tmp_path, frame="raw"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "utf-16"])
@pytest.mark.parametrize("label", ["螯", "头胸甲", "步足 1"])
def test_a_file_from_windows(tmp_path, encoding, label):
    write_image(tmp_path / "图片" / "图 1.JPG")
    document = {"shapes": [shape(label)], "imagePath": "..\\图片\\图 1.JPG", "imageData": None}
    text = json.dumps(document, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    write(tmp_path / "labels" / "图 1.json", text, encoding)
    for start in (tmp_path, tmp_path / "labels", tmp_path / "labels" / "图 1.json"):
        dataset = read_dataset(start)
        assert boxes(dataset) == [(label, [2, 2, 12, 12])]
        assert dataset.records[0].name == "图片/图 1.JPG"


@pytest.mark.parametrize("stale", ["D:\\lab\\a.jpg", "../gone/A.JPG", "a.png", "b.jpg", "", "x" * 5000 + ".jpg"])
def test_a_stale_path_gives_way_to_the_image_of_the_same_name(tmp_path, stale):
    labelme(tmp_path / "a.jpg", imagePath=stale)
    labelme(tmp_path / "b.jpg")
    assert [(each.label_file, each.name) for each in read_dataset(tmp_path).records] == [
        ("a.json", "a.jpg"),
        ("b.json", "b.jpg"),
    ]


def test_another_days_photograph_of_the_same_name_is_not_taken_for_a_missing_one(tmp_path):
    labelme(tmp_path / "monday" / "IMG_1.jpg")
    labelme(tmp_path / "tuesday" / "IMG_1.jpg").with_suffix(".jpg").unlink()
    assert [(each.kind, each.file) for each in scan(tmp_path).problems] == [("missing-image", "tuesday/IMG_1.json")]


def test_two_images_that_fit_equally_are_an_error(tmp_path):
    write(tmp_path / "json" / "a.json", {"shapes": [], "imagePath": "C:\\a.jpg"})
    for day in ("monday", "tuesday"):
        write_image(tmp_path / day / "a.jpg")
    with pytest.raises(CrayfishError, match=r"could be monday/a\.jpg or tuesday/a\.jpg"):
        read_dataset(tmp_path)


def test_an_embedded_image_wins_and_edits_are_seen(tmp_path):
    for seed, label in ((1, "claw"), (1, "claw"), (2, "tail")):
        if label == "tail" or not (tmp_path / "a.json").exists():
            labelme(tmp_path / "a.jpg", [shape(label)], imageData=png(texture(seed, 50, 20)))
        (record,) = read_dataset(tmp_path).records
        assert (record.name, record.instances[0].label) == ("a.jpg", label)
        assert (read_image(record.source).pixels == texture(seed, 50, 20)).all()


@pytest.mark.parametrize(
    ("kind", "points", "area", "outlined"),
    [
        (None, square(2, 2, 20), 400, True),
        ("rectangle", [[22, 22], [2, 2]], 400, False),
        ("rectangle", square(2, 2, 20), 400, False),
        ("cuboid", square(2, 2, 15) + square(7, 7, 15), 400, False),
        ("circle", [[12, 12], [18, 20]], 314, True),
        *((kind, [[12, 2], [22, 12], [12, 22], [2, 12]], 200, True) for kind in ("oriented_rectangle", "rotation")),
    ],
)
def test_every_shape_with_area(tmp_path, kind, points, area, outlined):
    labelme(tmp_path / "a.jpg", [shape(points=points, kind=kind)])
    (instance,) = read_dataset(tmp_path).records[0].instances
    assert instance.box == pytest.approx((2, 2, 22, 22))
    assert (mask_of(instance.pieces).sum(), instance.outlined) == (pytest.approx(area, rel=0.02), outlined)


def test_a_dragged_mask_keeps_its_hole_and_is_clipped(tmp_path):
    mask = np.ones((20, 20), bool)
    mask[5:10, 5:10] = False
    labelme(tmp_path / "a.jpg", [mask_shape(mask, left=24.7, top=-2.2)])
    expected = np.zeros((30, 40), bool)
    expected[:18, 25:] = mask[2:, :15]
    assert (mask_of(read_dataset(tmp_path).records[0].instances[0].pieces) == expected).all()


def test_shapes_without_area_are_dropped_and_named(tmp_path):
    line = [[1, 1], [9, 9]]
    dropped = [shape(points=line), shape(points=line, kind="line"), shape(points=[[1, 1], [1, 9]], kind="rectangle")]
    labelme(tmp_path / "a.jpg", [*dropped, shape(points=square(50, 50, 5)), shape(), shape()])
    dataset = read_dataset(tmp_path)
    assert dataset.count() == {"claw": 1}
    assert sorted((each.shape, each.kind) for each in dataset.problems) == [
        *((f"shape {number}", "no-area") for number in (1, 2, 3)),
        ("shape 4", "outside"),
        ("shape 6", "drawn-twice"),
    ]


def test_pieces_with_one_label_and_group_are_one_instance_without_a_bridge(tmp_path):
    pieces = [shape(points=square(1, 1, 10), group_id=0), shape("Claw ", square(20, 1, 4), group_id=0)]
    labelme(tmp_path / "a.jpg", [*pieces, shape("abdomen", group_id=0)])
    dataset = read_dataset(tmp_path)
    assert boxes(dataset) == [("claw", [1, 1, 24, 11]), ("abdomen", [2, 2, 12, 12])]
    assert mask_of(dataset.records[0].instances[0].pieces).sum() == 116
    assert [each.shape for each in dataset.problems if each.kind == "merged"] == ["shapes 1, 2"]


def test_two_whole_claws_are_flagged_and_can_be_kept_apart(tmp_path):
    labelme(tmp_path / "a.jpg", [shape(points=square(x, 1, 10), group_id=3) for x in (1, 20)])
    labelme(tmp_path / "halves.jpg", [shape(points=square(x, 1, 6), group_id=3) for x in (1, 20)])
    labelme(tmp_path / "usual.jpg", [shape(points=square(1, 1, 10))])
    assert {each.file: each.kind for each in scan(tmp_path).problems} == {
        "a.json": "merged-whole-parts",
        "halves.json": "merged",
    }
    assert [each.animal for each in scan(tmp_path, group_id="animal").records[0].instances] == [3, 3]


def test_a_box_grouped_with_its_outline_does_not_fill_the_mask(tmp_path):
    labelme(tmp_path / "a.jpg", [shape(group_id=1), shape(points=[[2, 2], [12, 12]], kind="rectangle", group_id=1)])
    assert mask_of(read_dataset(tmp_path).records[0].instances[0].pieces).sum() < 60


def test_ignored_and_difficult_shapes_are_crowds(tmp_path):
    labelme(tmp_path / "a.jpg", [shape("__ignore__"), shape(difficult=True), shape("_background_")])
    dataset = read_dataset(tmp_path)
    assert [(each.label, each.crowd) for each in dataset.records[0].instances] == [(None, True), ("claw", True)]
    assert dataset.classes == ["claw"]


def test_writing_points_at_the_image_and_never_overwrites(tmp_path):
    labelme(tmp_path / "photos" / "a.jpg", [shape("螯")])
    (record,) = read_dataset(tmp_path).records
    path = tmp_path / "out" / "a.json"
    assert write_labelme(record, path)
    assert json.loads(path.read_bytes())["imagePath"] == "../photos/a.jpg"
    assert "螯" in path.read_text(encoding="utf-8")
    path.write_text("corrected by hand")
    assert not write_labelme(record, path)
    assert path.read_text() == "corrected by hand"


@pytest.mark.parametrize(
    ("shapes", "areas"),
    [
        ([shape(points=square(2, 2, 20)), shape("_background_", square(5, 5, 10))], [300]),
        ([shape(points=square(2, 2, 20)), shape("__background__", [[10, 0], [12, 30]], "rectangle")], [360]),
        ([shape("_background_", square(0, 0, 10)), shape(points=square(2, 2, 20))], [400]),
        (
            [shape(points=square(2, 2, 20)), shape("leg", square(8, 8, 3)), shape("_background_", square(5, 5, 10))],
            [300, 9],
        ),
        ([shape(points=[[2, 2], [22, 22]], kind="rectangle"), shape("_background_", square(2, 2, 10))], [400]),
        ([shape(points=square(2, 2, 20)), shape("_background_", [[5, 5], [9, 9]])], [400]),
    ],
    ids=["a hole", "cut in two", "underneath", "an object in the hole", "a box", "no area"],
)
def test_background_is_cut_out_of_the_outlines_that_it_lies_on(shapes, areas, tmp_path):
    labelme(tmp_path / "a.jpg", shapes)
    assert [mask_of(each.pieces).sum() for each in read_dataset(tmp_path).records[0].instances] == areas


def test_a_numbered_copy_with_a_stale_path_keeps_its_own_image(tmp_path):
    labelme(tmp_path / "a.jpg")
    labelme(tmp_path / "a_2.jpg", imagePath="a.jpg")
    assert [record.name for record in read_dataset(tmp_path).records] == ["a.jpg", "a_2.jpg"]
