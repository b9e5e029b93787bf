"""From photographs of shrimp to their cross-validated weight, through the commands alone.

python tools/benchmarks/shrimp_weights.py $CRAYFISH_DATA/shrimp_weights WORK_DIR

A user would draw a box on every eighth photograph. A brightness threshold draws those boxes here, and nothing else.
"""

import shutil
import sys
from pathlib import Path

import cv2
import numpy as np

from crayfish_mm.cli import main
from crayfish_mm.common.files import write_json
from crayfish_mm.common.images import find_images, read_image


def draw_box(photo: Path, folder: Path) -> None:
    red = cv2.GaussianBlur(np.ascontiguousarray(read_image(photo).pixels[..., 0]), (0, 0), 2)
    bright = cv2.morphologyEx(cv2.threshold(red, 0, 1, cv2.THRESH_OTSU)[1], cv2.MORPH_OPEN, np.ones((11, 11)))
    _, regions, sizes, _ = cv2.connectedComponentsWithStats(bright)
    points = np.argwhere((regions > 0) & (sizes[regions, cv2.CC_STAT_AREA] > 800))[:, ::-1]
    corners = np.clip([points.min(axis=0) - 20, points.max(axis=0) + 20], 0, red.shape[::-1])
    shape = dict(label="shrimp", shape_type="rectangle", points=corners.tolist())
    write_json(folder / f"{photo.stem}.json", dict(shapes=[shape], imagePath=photo.name))
    shutil.copyfile(photo, folder / photo.name)


def crayfish(*words: object) -> None:
    if status := main(list(map(str, words))):
        sys.exit(status)


if __name__ == "__main__":
    data, work = map(Path, sys.argv[1:])
    for each in find_images(data / "photos")[::8]:
        draw_box(each, work / "boxes")
    crayfish("label", work / "boxes")
    schedule = ("--epochs", 70, "--img-size", 320)
    crayfish("train", "configs/dhbc/dhbc_fast.py", "--data", work / "boxes", *schedule, "--work-dir", work / "run")
    crayfish("predict", work / "run/best.ckpt", data / "photos", "--out", work / "predictions")
    for column in ("weight", "headless"):
        sheet = ("--sheet", data / "weights.csv", "--column", column)
        crayfish("fit", work / "predictions/animals.csv", *sheet, "--out", work / f"{column}.json")
