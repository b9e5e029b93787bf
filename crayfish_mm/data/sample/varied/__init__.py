"""Drawings that are as varied as real photographs, for the starter to learn from.

The plain sample shows one species from above on a tidy table. These have any build, view and colour (`bodies` and
`looks`), lie on anything (`grounds`), and share the picture with hands and other `things`.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from crayfish_mm.common.images import Pixels
from crayfish_mm.data.sample.anatomy import Crayfish
from crayfish_mm.data.sample.painting import Coat, paint, random_light
from crayfish_mm.data.sample.scenes import Scene
from crayfish_mm.data.sample.varied.bodies import random_body
from crayfish_mm.data.sample.varied.grounds import cut_from, random_ground
from crayfish_mm.data.sample.varied.looks import any_coat, as_illustration, degraded, disguise, mottle, skin_coat
from crayfish_mm.data.sample.varied.things import random_hand, random_thing
from crayfish_mm.detection.resize import GREY

SIZE = 448

# For each number of animals: its share of the pictures, and the range of body lengths as shares of the side.
_CROWDS = {0: (0.1, 0.3, 0.8), 1: (0.52, 0.34, 0.85), 2: (0.15, 0.33, 0.6), 3: (0.12, 0.3, 0.52), 6: (0.11, 0.2, 0.36)}
_TRIES = 8


def draw_varied_scene(seed: int, index: int, photographs: Sequence[Path] = ()) -> Scene:
    """Picture number `index` of a set. `photographs` serve as grounds, and as pictures with nothing to find.

    Every third is a close-up of one animal, whose drawn detail would be plain to see and so is disguised.
    """
    rng, close_up = np.random.default_rng([seed, index, 2]), index % 3 == 2
    count = int(rng.choice(list(_CROWDS), p=[share for share, *_ in _CROWDS.values()]))
    if not count and photographs and rng.random() < 0.4:
        return Scene(cut_from(photographs, SIZE, rng, least=0.7), [])
    canvas, length = random_ground(rng, SIZE, photographs), SIZE * rng.uniform(*_CROWDS[count][1:])
    if close_up:
        count, length = (1, SIZE * rng.uniform(0.5, 0.92)) if count else (0, length)
    light = replace(random_light(rng), shadow_depth=rng.uniform(0, 0.6))
    laid: list[Crayfish] = []

    def lay(body: Crayfish, coat: Coat, mottled: bool = True) -> None:
        coverage = paint(canvas, body, coat, light)
        if mottled and rng.random() < 0.8:
            mottle(canvas, coverage, rng)
        if mottled and close_up:
            disguise(canvas, coverage, random_ground(rng, SIZE, ()), rng)
        laid.append(body)

    for _ in range(rng.integers(1, 4) if not count or rng.random() < 0.3 else 0):
        lay(_anywhere(random_thing(rng), length * rng.uniform(0.4, 1.2), rng), any_coat(rng))
    if rng.random() < 0.12:
        lay(_anywhere(random_hand(rng), length * rng.uniform(0.9, 1.6), rng), skin_coat(rng), mottled=False)
    animals: list[Crayfish] = []
    heaped = rng.random() < 0.35
    for _ in range(count):
        body = random_body(rng, rng.random() ** 2 if close_up else 0)
        animals.append(_placed(body, length * rng.uniform(0.88, 1.12), animals, heaped, rng))
        camouflage = np.array(cv2.mean(canvas))[:3] * rng.uniform(0.6, 1.2) if rng.random() < 0.15 else None
        lay(animals[-1], any_coat(rng, camouflage))
    if rng.random() < 0.08:
        lay(_anywhere(random_thing(rng), length * rng.uniform(0.3, 0.6), rng), any_coat(rng))
    pixels = degraded(as_illustration(canvas, rng) if rng.random() < 0.08 else canvas, rng)
    _frame(pixels, laid, rng)
    return Scene(pixels, laid)


def _anywhere(thing: Crayfish, length: float, rng: np.random.Generator) -> Crayfish:
    return thing.moved(complex(*rng.uniform(0.1, 0.9, 2)) * SIZE, length * np.exp(2j * np.pi * rng.random()))


def _placed(
    body: Crayfish, length: float, others: Sequence[Crayfish], heaped: bool, rng: np.random.Generator
) -> Crayfish:
    """The best of a few places: with the trunk inside the picture and, unless they are `heaped`, off the others."""
    angles = rng.uniform(0, 2 * np.pi, (_TRIES, 1))
    if rng.random() < 0.3:  # People lay animals square to the frame.
        angles = (angles / (np.pi / 2)).round() * np.pi / 2 + rng.normal(0, 0.1)
    turns = length * np.exp(1j * angles)
    spread = max(SIZE - length, 0) * (0.5 if others else 0.25)
    shifts = SIZE * (0.5 + 0.5j) + rng.uniform(-spread, spread, (_TRIES, 2)) @ [[1], [1j]] - 0.12 * turns
    trunks = shifts + turns * np.r_[body.spine, 0.25, 0.75]
    cost = (np.maximum(abs(trunks.real - SIZE / 2), abs(trunks.imag - SIZE / 2)) > SIZE / 2).mean(axis=1)
    for other in others:
        taken = np.r_[other.spine, other.origin + 0.25 * other.heading]
        cost += (abs(trunks[..., None] - taken).min(axis=2) < length * (0.1 if heaped else 0.35)).mean(axis=1)
    best = cost.argmin()
    mirrored = body.mirrored() if rng.random() < 0.5 else body
    return mirrored.moved(complex(shifts[best, 0]), complex(turns[best, 0]))


def _frame(pixels: Pixels, laid: Sequence[Crayfish], rng: np.random.Generator) -> None:
    """Blank out some of the empty margin, as padding does, or turning a photograph."""
    if not laid or rng.random() > 0.35:
        return
    points = np.concatenate([placed.outline for body in laid for part in body.parts for placed in part.plates])
    turn = 1 if rng.random() < 0.5 else np.exp(2j * np.pi * rng.random())
    places = (np.arange(SIZE) + 1j * np.arange(SIZE)[:, None]) / turn
    colour = GREY[0] if turn == 1 else rng.choice([0, 0, GREY[0], 255])
    for side in (1, 1j) if turn == 1 else (1, 1j, -1, -1j):
        pixels[(places / side).real > (points / turn / side).real.max() + rng.uniform(0, 70)] = colour
