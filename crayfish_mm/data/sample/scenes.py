"""One synthetic picture: how many animals it has, where they lie, and the finished pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from crayfish_mm.common.images import Pixels
from crayfish_mm.data.sample.anatomy import GONAD_SITE, Crayfish, assemble, random_pose, with_gonad
from crayfish_mm.data.sample.backgrounds import photograph, random_background
from crayfish_mm.data.sample.painting import paint, random_coat, random_light
from crayfish_mm.data.sample.plates import Points

WIDTH, HEIGHT = 512, 384

# By the number of animals: body lengths in pixels, and how far from the middle they lie, as a share of the picture.
_LENGTHS = {1: (230, 275), 2: (205, 245), 3: (190, 215)}
_SPREAD = {1: 0.0, 2: 0.22, 3: 0.29}
_TRIES = 24


@dataclass(frozen=True)
class Scene:
    """`animals` are in the frame of `pixels`; each lies on top of those before it."""

    pixels: Pixels
    animals: Sequence[Crayfish]


def draw_scene(seed: int, index: int, from_below: bool = False, gonads: bool = True) -> Scene:
    """Picture number `index` of a set. Sexes have a random stream to themselves, so nothing else can depend on them."""
    rng, sexes = np.random.default_rng([seed, index, from_below]).spawn(2)
    count = int(rng.choice([1, 2, 3], p=[0.45, 0.43, 0.12] if from_below else [0.3, 0.45, 0.25]))
    canvas, light = random_background(rng, WIDTH, HEIGHT), random_light(rng)
    first = rng.uniform(0, 2 * np.pi) if count == 3 else rng.uniform(-0.6, 0.6) + np.pi * rng.integers(2)
    animals: list[Crayfish] = []
    for direction in np.exp(1j * (first + 2 * np.pi * np.arange(count) / count)):
        target = 0.5 + 0.5j + _SPREAD[count] * direction
        body = assemble(random_pose(rng), from_below)
        length = rng.uniform(*_LENGTHS[count])
        place = _find_place(rng, body, length, complex(target.real * WIDTH, target.imag * HEIGHT), animals, from_below)
        if place is None:
            continue
        if from_below and gonads:
            body = with_gonad(body, "female" if sexes.random() < 0.5 else "male")
        animals.append(body.moved(*place))
        paint(canvas, animals[-1], random_coat(rng), light)
    return Scene(photograph(canvas, rng), animals)


def _find_place(
    rng: np.random.Generator,
    body: Crayfish,
    length: float,
    target: complex,
    others: Sequence[Crayfish],
    show_gonads: bool,
) -> tuple[complex, complex] | None:
    """Arguments for `Crayfish.moved` that put the animal near `target`, or None if it has no room.

    Of a few random tries, the best keeps the animal inside the picture and its trunk off the others' trunks. Limbs may
    lie where they fall, except on a gonad that has to be seen.
    """
    turns = length * np.exp(2j * np.pi * rng.random((_TRIES, 1)))
    shifts = target + rng.normal(0, 22, (_TRIES, 2)) @ [[1], [1j]] - 0.2 * turns
    skeleton = shifts + turns * _skeleton(body)
    trunk = shifts + turns * _trunk(body)
    cost = _outside(skeleton, 6).mean(axis=1) + _outside(trunk, 12).mean(axis=1) + rng.uniform(0, 0.05, _TRIES)
    for other in others:
        cost += 1.5 * (_distances(trunk, _trunk(other)) < 0.22 * length).mean(axis=1)
        cost += 0.5 * (_distances(skeleton, _trunk(other)) < 0.12 * length).mean(axis=1)
    if show_gonads:
        cost[_outside(shifts + turns * GONAD_SITE, 0.15 * length)[:, 0]] = np.inf
        for other in others:
            site = np.array([other.gonad_site])
            cost[_distances(skeleton, site).min(axis=1) < 0.17 * length] = np.inf
            cost[_distances(trunk, site).min(axis=1) < 0.25 * length] = np.inf
    best = cost.argmin()
    return (complex(shifts[best, 0]), complex(turns[best, 0])) if np.isfinite(cost[best]) else None


def _skeleton(animal: Crayfish) -> Points:
    """The middle and the far end of every plate."""
    placed = [plate for part in animal.parts for plate in part.plates]
    return np.array([point for plate in placed for point in ((plate.joint + plate.end) / 2, plate.end)])


def _trunk(animal: Crayfish) -> Points:
    """The spine, with the carapace divided about as finely as the abdomen."""
    return np.concatenate([np.linspace(animal.spine[0], animal.spine[1], 7, endpoint=False), animal.spine[1:]])


def _outside(points: Points, margin: float) -> NDArray[np.bool_]:
    return (abs(points.real - WIDTH / 2) > WIDTH / 2 - margin) | (abs(points.imag - HEIGHT / 2) > HEIGHT / 2 - margin)


def _distances(points: Points, targets: Points) -> NDArray[np.floating]:
    """From each of `points` to the nearest of `targets`."""
    return np.abs(points[..., None] - targets).min(axis=-1)
