"""Synthetic photographs as a lab takes them: one animal beside a marker, from above and below, by a tilted phone."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from crayfish_mm.animals.markers import CELLS, DICTIONARY
from crayfish_mm.animals.midline import path_length
from crayfish_mm.common.files import write_csv
from crayfish_mm.common.images import Pixels, write_jpeg
from crayfish_mm.common.staging import new_folder
from crayfish_mm.data.sample.anatomy import Crayfish, assemble, random_pose, with_gonad
from crayfish_mm.data.sample.backgrounds import photograph, random_background
from crayfish_mm.data.sample.painting import paint, random_coat, random_light

MARKER_MM = 40
_DOTS = 3  # Per millimetre of the table.
_TABLE = (360, 280)
_SIZE = (1280, 960)
_FOCAL = 0.8  # In widths of the picture, as a phone's main camera has.

_README = f"""\
Synthetic data: these pictures were drawn by crayfish_mm. Each animal is shown from above and from below, beside a
marker of {MARKER_MM} mm. sheet.csv has its true length and sex, and a made-up weight that follows its length.
"""


@dataclass(frozen=True)
class TableView:
    """`animal` is in dots of the table, which `camera` takes to the picture's pixels."""

    pixels: Pixels
    animal: Crayfish
    camera: NDArray[np.floating]
    sex: str

    @property
    def length_mm(self) -> float:
        return path_length(self.animal.spine) / _DOTS


def draw_view(seed: int, index: int, from_below: bool, markers: int = 1, size: tuple[int, int] = _SIZE) -> TableView:
    """Animal number `index`, by a camera that is tilted by up to 30 degrees, from 220 to 440 mm away."""
    own, rng = np.random.default_rng([seed, index]), np.random.default_rng([seed, index, 1 + from_below])
    pose, coat, length, sex = (
        random_pose(own),
        random_coat(own),
        own.uniform(65, 110),
        str(own.choice(["female", "male"])),
    )
    body = with_gonad(assemble(pose, True), sex) if from_below else assemble(pose, False)
    turn = _DOTS * length * np.exp(2j * np.pi * rng.random())
    middle = complex(*_TABLE) * _DOTS / 2
    animal = body.moved(middle + 22 * _DOTS - 0.15 * turn, turn)
    canvas = random_background(rng, _TABLE[0] * _DOTS, _TABLE[1] * _DOTS)
    paint(canvas, animal, coat, random_light(rng))
    table = np.array(photograph(canvas, rng))
    for number, place in enumerate([-82 - 42j, 100 + 52j, -82 + 42j][:markers]):
        marker = DICTIONARY.generateImageMarker(number, MARKER_MM * _DOTS) // 255 * 205 + 25
        marker = np.pad(marker, MARKER_MM * _DOTS // CELLS, constant_values=230)
        corner = middle + place * _DOTS - (1 + 1j) * len(marker) / 2
        table[int(corner.imag) :, int(corner.real) :][: len(marker), : len(marker)] = marker[..., None]

    lean = np.radians(rng.uniform(0, 30)) * np.exp(2j * np.pi * rng.random())
    rotation = (
        cv2.Rodrigues(np.array([lean.real, lean.imag, 0]))[0] @ cv2.Rodrigues(np.array([0, 0, rng.normal(0, 0.1)]))[0]
    )
    lens = np.array([[_FOCAL * size[0], 0, size[0] / 2], [0, _FOCAL * size[0], size[1] / 2], [0, 0, 1]])
    centred = np.array([[1, 0, -middle.real], [0, 1, -middle.imag], [0, 0, 1]])
    camera = lens @ np.c_[rotation[:, :2], [0, 0, _DOTS * rng.uniform(220, 440)]] @ centred
    # OpenCV counts from the middle of the first pixel, and we from its corner.
    half = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    ground = np.median(table.reshape(-1, 3)[::97], axis=0).tolist()
    pixels = cv2.warpPerspective(table, np.linalg.inv(half) @ camera @ half, size, borderValue=ground)
    noisy = cv2.GaussianBlur(pixels, (0, 0), 0.7) + 3 * rng.standard_normal((*pixels.shape[:2], 1), np.float32)
    return TableView(noisy.clip(0, 255).astype(np.uint8), animal, camera, sex)


def write_pairs(out: Path, animals: int, seed: int) -> None:
    rows = []
    with new_folder(out) as folder:
        for index in range(animals):
            for side in ("below", "above"):
                view = draw_view(seed, index, side == "below")
                write_jpeg(folder / f"A{index + 1:03d}_{side}.jpg", view.pixels)
            weight = 2.9e-5 * view.length_mm**3 * np.random.default_rng([seed, index, 3]).lognormal(0, 0.05)
            rows.append((f"A{index + 1:03d}", round(view.length_mm, 1), round(weight, 1), view.sex))
        write_csv(folder / "sheet.csv", ["animal", "length (mm)", "weight (g)", "sex"], rows)
        (folder / "README.txt").write_text(_README, encoding="utf-8")
