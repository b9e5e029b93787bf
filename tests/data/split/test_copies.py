import cv2
import numpy as np
import pytest
from PIL import Image

from crayfish_mm.data.formats import read_dataset
from crayfish_mm.data.split import SplitOptions, split_dataset
from crayfish_mm.data.split.groups import Groups
from tests.data.labelled import labelme, shape, square, texture

CHANGES = {
    "same": lambda a: a,
    "mirrored": lambda a: a[:, ::-1],
    "rotated": lambda a: np.asarray(Image.fromarray(a).rotate(37, Image.Resampling.BILINEAR)),
    "flipped and rotated": lambda a: np.asarray(Image.fromarray(a[::-1]).rotate(200, Image.Resampling.BILINEAR, True)),
    "cropped and resized": lambda a: cv2.resize(a[20:, 30:-20], None, fx=1.5, fy=1.5),
    "brightened": lambda a: cv2.convertScaleAbs(a, alpha=1.4),
    "blurred": lambda a: cv2.GaussianBlur(a, (0, 0), 2),
    "noisy": lambda a: (a + np.random.default_rng(0).normal(0, 15, a.shape)).clip(0, 255).astype(np.uint8),
}


def groups_in(folder):
    records = read_dataset(folder).records
    return [[records[i].name for i in members] for members in Groups(records, SplitOptions()).members()]


def test_every_kind_of_copy_joins_its_photograph_and_no_other(tmp_path):
    for seed in range(6):
        for name, change in CHANGES.items():
            labelme(tmp_path / f"{seed} {name}.jpg", [], change(texture(seed, 256, 192)))
    assert [{name[0] for name in group} for group in groups_in(tmp_path)] == [{str(seed)} for seed in range(6)]


@pytest.mark.parametrize("background", ["patterned", "white with a ruler"])
def test_small_animals_on_one_rig_stay_apart_while_their_copies_are_found(tmp_path, background):
    rig = texture(99, 256, 192)
    if background != "patterned":
        rig[:] = 255
        rig[160:180, 16:240] = (np.arange(224) // 8 % 2 * 255)[:, None]
    for seed in range(12):
        pixels, (x, y) = rig.copy(), (30 + 13 * seed, 30 + 25 * (seed % 3))
        pixels[y : y + 48, x : x + 48] = texture(seed, 48, 48)
        labelme(tmp_path / f"{seed:02d}.jpg", [shape(points=square(x, y, 48))], pixels)
        labelme(tmp_path / f"{seed:02d}b.jpg", [shape(points=square(y, 256 - x - 48, 48))], np.rot90(pixels) // 2)
    assert groups_in(tmp_path) == [[f"{seed:02d}.jpg", f"{seed:02d}b.jpg"] for seed in range(12)]


def test_a_thread_without_keypoints_is_matched_by_its_outline(tmp_path):
    for seed in range(4):
        x = np.linspace(-80, 80, 9)
        middle = np.column_stack([x, x**2 / 300 + (seed * x**3 / 20_000 if seed % 2 else seed * abs(x) / 4) - 30])
        for angle in (0, 33):
            turn = cv2.getRotationMatrix2D((0, 0), angle, 1)[:, :2]
            points = np.concatenate([middle, np.add(middle, (0, 3))[::-1]]) @ turn.T + 128
            pixels = np.full((256, 256, 3), 60, np.uint8)
            cv2.fillPoly(pixels, [((points - 0.5) * 16).astype(np.int32)], (200, 200, 200), cv2.LINE_AA, 4)
            labelme(tmp_path / f"{seed}_{angle}.jpg", [shape(points=points.tolist())], pixels)
    assert groups_in(tmp_path) == [[f"{seed}_0.jpg", f"{seed}_33.jpg"] for seed in range(4)]


def test_blank_and_tiny_images_are_nobodys_copies(tmp_path):
    for number, size in enumerate([(30, 40), (30, 40), (1, 1), (1, 900)]):
        labelme(tmp_path / f"{number}.png", [], np.zeros((*size, 3), np.uint8))
    assert len(groups_in(tmp_path)) == 4


def test_a_mirror_image_across_given_splits_is_reported_and_resplitting_cures_it(tmp_path):
    for name, pixels in {"train/a": texture(1), "val/b": texture(2), "test/c": texture(1)[:, ::-1]}.items():
        labelme(tmp_path / f"{name}.jpg", pixels=pixels)
    dataset = read_dataset(tmp_path)
    (leak,) = (each for each in split_dataset(dataset).problems if each.kind == "leak")
    assert (leak.file, "train/a.jpg" in leak.message) == ("test/c.jpg", True)
    assert [each.split for each in split_dataset(dataset, SplitOptions(resplit=True)).records] == ["train"] * 2 + [
        "val"
    ]
