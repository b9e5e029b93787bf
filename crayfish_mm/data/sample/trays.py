"""Synthetic trays: any number of animals of any size, laid out in loose rows as a lab would photograph them."""

import math

import numpy as np

from crayfish_mm.data.sample.anatomy import assemble, random_pose, with_gonad
from crayfish_mm.data.sample.backgrounds import photograph, random_background
from crayfish_mm.data.sample.painting import paint, random_coat, random_light
from crayfish_mm.data.sample.scenes import Scene

_PITCH = 1.45  # Between neighbours, in body lengths. Their claws and legs may touch.


def draw_tray(seed: int, count: int, width: int, share: float | None = None, from_below: bool = False) -> Scene:
    """A 4:3 picture, `width` pixels wide.

    Args:
        share: The body length as a share of the width. By default, the animals are as large as there is room for.
        from_below: Show the animals' undersides, with gonads.
    """
    rng, height = np.random.default_rng([seed, count, 3]), width * 3 // 4
    rows = math.ceil(math.sqrt(count * 0.75) - 0.25)
    columns = math.ceil(count / rows)
    length = share * width if share else min(width / columns, height / rows) / _PITCH
    canvas, light, animals = random_background(rng, width, height), random_light(rng), []
    for cell in rng.permutation(rows * columns)[:count].tolist():
        middle = complex((cell % columns + 0.5) * width / columns, (cell // columns + 0.5) * height / rows)
        body = assemble(random_pose(rng), from_below)
        body = with_gonad(body, str(rng.choice(["female", "male"]))) if from_below else body
        turn = length * rng.uniform(0.85, 1.05) * np.exp(2j * np.pi * rng.random())
        origin = middle - 0.1 * turn + complex(*rng.normal(0, 0.03 * length, 2))
        animals.append(body.moved(origin, turn))
        # Painting takes time in proportion to its canvas, so each animal gets only the window around it.
        left, top = (max(int(each - 1.3 * length), 0) for each in (middle.real, middle.imag))
        window = canvas[top : top + int(2.6 * length), left : left + int(2.6 * length)]
        paint(pixels := window.copy(), body.moved(origin - complex(left, top), turn), random_coat(rng), light)
        window[:] = pixels
    return Scene(photograph(canvas, rng), animals)
