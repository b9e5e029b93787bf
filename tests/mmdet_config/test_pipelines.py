"""The pipelines' steps, with MMDetection's own transforms as the referee."""

import numpy as np
import pytest
from mmcv.transforms import Compose
from mmdet.structures.bbox import HorizontalBoxes
from mmdet.utils import register_all_modules
from mmengine import Config, DefaultScope

from crayfish_mm.config import find_config, load_config
from crayfish_mm.data.examples import AugmentedImages, PlainImages
from crayfish_mm.data.formats import read_dataset
from tests.mmdet_config.tutorial import DINO, MASK_RCNN, RTMDET

DRAWS = 150


@pytest.fixture(scope="module")
def dataset(toys):
    return read_dataset(toys)


def augmented(dataset, augment, size, classes=None):
    images = PlainImages(dataset.records, size, "letterbox")
    return AugmentedImages(images, classes or dataset.classes, augment, True, 0, 300, mask_stride=1)


def ours(steps):
    return [dict(type="MMDetPipeline", steps=steps, test_resize=dict(scale=(160, 160), keep_ratio=True))]


@pytest.mark.parametrize(
    "step",
    [
        dict(type="Resize", scale=(333, 100), keep_ratio=True),
        dict(type="Resize", scale=(90, 200)),
        dict(type="RandomResize", scale=[(300, 80), (300, 200)], keep_ratio=True),
        dict(type="RandomResize", scale=(200, 100), ratio_range=(0.5, 2.0), keep_ratio=True),
        dict(type="RandomChoiceResize", scales=[(80, 300), (160, 300)], keep_ratio=True),
        dict(type="RandomFlip", prob=0.75, direction=["horizontal", "vertical", "diagonal"]),
        dict(type="RandomCrop", crop_size=(130, 90)),
        dict(type="RandomCrop", crop_size=(90, 140), crop_type="absolute_range"),
        dict(type="RandomCrop", crop_size=(0.9, 0.6), crop_type="relative"),
        dict(type="RandomCrop", crop_size=(0.9, 0.6), crop_type="relative_range"),
        dict(type="Expand", ratio_range=(1, 2)),
        dict(type="RandomAffine", max_rotate_degree=3, scaling_ratio_range=(0.6, 0.9), border=(-10, -5)),
        dict(type="RandomChoice", transforms=[[dict(type="Resize", scale=(90, 200))], []], prob=[0.8, 0.2]),
    ],
    ids=lambda step: step["type"],
)
def test_pictures_and_boxes_vary_as_in_mmdetection(step, dataset):
    """Both sides draw at random, so the sizes of the picture and the corners of the disc are compared on average."""
    register_all_modules(init_default_scope=False)
    with DefaultScope.overwrite_default_scope("mmdet"):
        referee = Compose([step])
    disc, images = dataset.records[0].instances[0], augmented(dataset, ours([step]), 160)
    theirs, found = [], []
    for draw in range(DRAWS):
        np.random.seed(draw)  # noqa: NPY002
        given = dict(img=np.zeros((120, 160, 3), np.uint8), img_shape=(120, 160), gt_ignore_flags=np.zeros(1, bool))
        if result := referee(given | dict(gt_bboxes=HorizontalBoxes([disc.box]), gt_bboxes_labels=np.zeros(1, int))):
            theirs.append([*result["img"].shape[:2], *result["gt_bboxes"].tensor[0].tolist()])
        pixels, labels = images[0, draw, 0]
        found += [[*pixels.shape[:2], *box] for box in labels.boxes[labels.class_ids == images.class_ids["disc"]]]
    margin = 1.5 + 4 * np.std(theirs, 0) * (2 / DRAWS) ** 0.5
    assert (abs(np.mean(found, 0) - np.mean(theirs, 0)) < margin).all()
    assert (abs(np.std(found, 0) - np.std(theirs, 0)) < margin).all()


@pytest.mark.parametrize("base", [MASK_RCNN, DINO, RTMDET, "yolox/yolox_s_8xb8-300e_coco.py", "ssd/ssd300_coco.py"])
def test_masks_stay_on_their_objects_through_whole_pipelines(base, dataset):
    (pipeline,) = load_config(f"mmdet::{base}")["data"]["augment"]
    keeps_colours = [step for step in pipeline["steps"] if step["type"] != "PhotoMetricDistortion"]
    images, redness = augmented(dataset, [pipeline | {"steps": keeps_colours}], 256), []
    for draw in range(12):
        pixels, labels = images[0, draw, draw]
        assert (labels.boxes[:, 2:] <= pixels.shape[1::-1]).all()
        for (left, top, width, height), crop, kind in zip(
            labels.mask_windows, labels.mask_crops, labels.class_ids, strict=True
        ):
            if kind == images.class_ids["disc"] and (crop > 127).sum() > 30:
                red, green, _ = pixels[top : top + height, left : left + width][crop > 127].astype(int).T
                redness.append((red - green > 35).mean())
    assert len(redness) >= 5
    assert np.median(redness) > 0.95


def test_the_last_epochs_have_the_hooks_pipeline(dataset):
    images = augmented(dataset, load_config(f"mmdet::{RTMDET}")["data"]["augment"], 128)
    switch = Config.fromfile(find_config(f"mmdet::{RTMDET}")).custom_hooks[1].switch_epoch
    most = [max(len(images[epoch, draw, 0][1].boxes) for draw in range(8)) for epoch in (switch - 1, switch)]
    assert most[0] > most[1] == 2


def test_colour_steps_depend_on_the_seed_alone_and_leave_the_global_generator(dataset):
    images = augmented(dataset, ours([dict(type="PhotoMetricDistortion")]), 160)
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, other, again = (images[0, draw, 0][0] for draw in (0, 1, 0))
    assert (first == again).all() and (first != other).any()
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002
