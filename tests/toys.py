"""A data set that a network learns in seconds: a red disc and a blue bar on a noisy ground."""

import json

import cv2
import numpy as np
from PIL import Image

DHBC = "configs/dhbc/dhbc_n.py"
SIZES = [(160, 120), (120, 160), (128, 128)]


def write_toys(folder, images, seed=0, names=("disc", "bar"), empty=()):
    folder.mkdir(parents=True)
    rng = np.random.default_rng(seed)
    for index in range(images):
        width, height = SIZES[index % 3]
        ground = cv2.resize(rng.integers(60, 190, (9, 9, 1), np.uint8), (width, height))
        pixels, shapes = np.dstack([ground] * 3), []
        turn = np.linspace(0, 2 * np.pi, 24, endpoint=False)
        disc = np.stack([np.cos(turn), np.sin(turn)], 1) * rng.uniform(18, 26)
        angle = rng.uniform(0, np.pi)
        bar = (
            np.array([[-28, -11], [28, -11], [28, 11], [-28, 11]])
            @ cv2.getRotationMatrix2D((0, 0), angle * 57, 1)[:, :2]
        )
        places = rng.permutation([[0.27, 0.27], [0.73, 0.73]]) * (width, height) + rng.uniform(-3, 3, (2, 2))
        for name, outline, place, colour in zip(
            names, (disc, bar), places, ((220, 30, 30), (30, 60, 220)), strict=True
        ):
            if index not in empty:
                cv2.fillPoly(pixels, [((outline + place - 0.5) * 16).astype(np.int32)], colour, cv2.LINE_AA, 4)
                shapes.append({"label": name, "points": (outline + place).tolist(), "shape_type": "polygon"})
        Image.fromarray(pixels).save(folder / f"{index:03}.jpg", quality=92)
        labels = {"shapes": shapes, "imagePath": f"{index:03}.jpg", "imageData": None}
        (folder / f"{index:03}.json").write_text(json.dumps(labels | {"imageWidth": width, "imageHeight": height}))
    return folder


def quick(data, work_dir, epochs=2):
    """Overrides for a run of a few steps."""
    return {
        "data.root": str(data),
        "data.img_size": 64,
        "data.batch_size": 4,
        "data.workers": 0,
        "data.split.find_copies": False,
        "schedule.epochs": epochs,
        "accelerator": "cpu",
        "work_dir": str(work_dir),
    }


def as_options(overrides):
    return ["--cfg-options", *(f"{key}={value!r}" for key, value in overrides.items())]


def move_a_point(label_file):
    """The smallest edit that a person makes: one vertex, by one pixel."""
    labels = json.loads(label_file.read_text())
    labels["shapes"][0]["points"][0][0] += 1
    label_file.write_text(json.dumps(labels))
