"""Things that are no crayfish: hands, fish, beetles, worms, stones and plants.

They are made of plates and painted as the crayfish are, so that looking drawn does not mark a thing as a crayfish.
"""

from cmath import rect

import numpy as np

from crayfish_mm.data.sample.anatomy import Crayfish, Part, Placed
from crayfish_mm.data.sample.plates import Mark, Plate, outline_of, path_of, symmetric

NO_PART = ""
"""The label of everything here. It hides what lies under it, and is left out of the label files."""

_ROD = Plate(symmetric("-50,20 0,52 200,50 250,20"), 0.2, marks=[Mark(path_of("195,-40 195,40"), 0.008, -0.3, -0.1)])
_PAD = Plate(symmetric("-20,60 60,200 340,230 470,190 490,60"), 0.45, depth=0.4)
_STONES = (
    Plate(outline_of("0,-90 130,-170 330,-120 400,30 260,150 60,120"), 0.4, tubercle=0.004, tubercle_tone=0.1),
    Plate(symmetric("0,50 90,150 300,150 400,50"), 0.4, depth=0.6),
)
_LEAF = Plate(
    symmetric("0,0 0,6 90,10 170,110 340,120 520,0"),
    0.5,
    marks=[
        Mark(path_of("0,0 500,0"), 0.01, -0.4, 0.2),
        *(Mark(path_of(f"{x},0 {x + 80},{y}"), 0.006, -0.4, 0.15) for x in (140, 220, 300) for y in (-90, 90)),
    ],
    depth=0.2,
)
_FISH = Plate(
    symmetric("0,36 120,44 380,125 640,135 820,70 880,0"),
    0.88,
    marks=[
        Mark(path_of("60,60 400,110 700,100"), 0.09, tone=0.3),
        Mark(path_of("700,-90 660,0 700,90"), 0.008, -0.5, -0.2),
        Mark(path_of("790,-24"), 0.04, tone=-0.9),
    ],
    tubercle=0.005,
    tubercle_tone=0.08,
    depth=0.6,
)
_FIN = Plate(
    symmetric("-10,24 190,115 190,115 140,0"),
    marks=[Mark(path_of(f"0,0 180,{y}"), 0.005, -0.4, -0.15) for y in range(-100, 101, 25)],
    depth=0.15,
)


def random_thing(rng: np.random.Generator) -> Crayfish:
    """Something about as long as a crayfish's body."""
    return _thing((_fish, _fish, _beetle, _worm, _plant, _stone, _stone)[rng.integers(7)](rng))


def random_hand(rng: np.random.Generator) -> Crayfish:
    fingers = [
        link
        for index in range(4)
        for link in _jointed(_ROD, 0.42 + 0.115j * (index - 1.5), rng.normal(0.1 * index - 0.15, 0.1), 3, 0.15, rng)
    ]
    thumb = _jointed(_ROD, 0.15 + 0.17j, rng.uniform(0.5, 1.2), 2, 0.2, rng)
    return _thing([Placed(_ROD, 0.1, -4, -3j), *fingers, *thumb, Placed(_PAD, 0j, 1, 1j)])


def _thing(placed: list[Placed]) -> Crayfish:
    return Crayfish([Part(NO_PART, 0j, placed)], [], np.array([0.5, 0j]))


def _jointed(
    plate: Plate, joint: complex, angle: float, count: int, bend: float, rng: np.random.Generator, width: float = 1
) -> list[Placed]:
    placed = []
    for turn in angle + rng.normal(0, bend, count).cumsum():
        placed.append(Placed(plate, joint, rect(0.8, turn), 1j * rect(width, turn)))
        joint = placed[-1].end
    return placed


def _fish(rng: np.random.Generator) -> list[Placed]:
    depth = rng.uniform(0.55, 1.6)
    fins = [
        Placed(_FIN, complex(x, 0.08 * depth * sign), rect(0.7, 2.4 * sign), 1j * rect(0.6, 2.4 * sign))
        for x, sign in zip(rng.uniform(-0.15, 0.3, 3), (-1, 1, 1), strict=True)
    ]
    return [Placed(_FIN, -0.38, -1.1, -1j), *fins, Placed(_FISH, -0.4, 1, 1j * depth)]


def _beetle(rng: np.random.Generator) -> list[Placed]:
    legs = [
        link
        for angle in np.linspace(0.7, 2.5, rng.integers(3, 5))
        for sign in (-1, 1)
        for link in _jointed(_ROD, 0.1, sign * angle, 3, 0.4, rng, 0.25)
    ]
    return [*legs, Placed(_STONES[1], 0.05, 0.5, 0.6j), Placed(_STONES[1], 0.1, -1.1, -1j * rng.uniform(0.8, 1.4))]


def _worm(rng: np.random.Generator) -> list[Placed]:
    return _jointed(_ROD, -0.5, 0, 7, rng.uniform(0.02, 0.5), rng, rng.uniform(0.25, 1.3))


def _plant(rng: np.random.Generator) -> list[Placed]:
    stem = _jointed(_ROD, -0.4, 0, int(rng.integers(1, 6)), 0.15, rng, 0.2)
    turns = rng.uniform(0.5, 1.2) * np.exp(1j * rng.normal(0, 0.9, len(stem)))
    width = rng.uniform(0.3, 1.3)
    return [*stem, *(Placed(_LEAF, link.end, turn, 1j * turn * width) for link, turn in zip(stem, turns, strict=True))]


def _stone(rng: np.random.Generator) -> list[Placed]:
    return [Placed(_STONES[rng.integers(2)], -0.2, rng.uniform(0.6, 1.8), 1j * rng.uniform(0.5, 1.3))]
