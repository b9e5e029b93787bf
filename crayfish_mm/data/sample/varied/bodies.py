"""Crayfish of any build and pose, seen from above, from the side, from below or from any angle between.

Limbs are posed in three dimensions: x towards the head, y to the side and z up. A plate is round enough to look the
same from all sides, so the view changes only where it points and how long it appears.
"""

from cmath import rect
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from crayfish_mm.data.sample import plates
from crayfish_mm.data.sample.anatomy import LEG_HIPS, LEG_SIZES, RING_WIDTHS, Crayfish, Part, Placed, whip
from crayfish_mm.data.sample.plates import Plate

_SIDES = (-1, 1)
_SIDE_VIEW = np.radians(50)
_SHORTEST = 0.4  # A limb that points at the camera still shows this share of its length.
_LEG_ANGLES = np.radians([[62, -30, -12, -10], [85, -28, -12, -10], [105, 24, 12, 10], [128, 24, 10, 8]])


@dataclass(frozen=True)
class _View:
    """`roll` is 0 from above and a right angle from the side. The side at +y is then the nearer one."""

    roll: float
    from_below: bool

    @property
    def sideways(self) -> bool:
        return bool(self.roll > _SIDE_VIEW)

    def point(self, x: float, y: float, z: float) -> complex:
        return complex(x, y * np.cos(self.roll) - z * np.sin(self.roll))

    def place(
        self, plate: Plate, joint: complex, outwards: float, up: float, sign: int, length: float, width: float
    ) -> Placed:
        """`outwards` is the plate's angle from the head's direction, and `up` its angle from the level."""
        level = rect(np.cos(up), sign * outwards)
        seen = self.point(level.real, level.imag, np.sin(up))
        direction = seen / max(abs(seen), 1e-6)
        along = direction * length * max(abs(seen), _SHORTEST)
        return Placed(plate, joint, along, direction * 1j * sign * width, 0.15 * self.from_below)

    def chain(
        self, links: Sequence[Plate], joint: complex, angles: NDArray, sign: int, length: float, width: float
    ) -> list[Placed]:
        """`angles` is (links, 2): each link's `outwards` and `up`."""
        placed = []
        for plate, (outwards, up) in zip(links, angles, strict=True):
            placed.append(self.place(plate, joint, outwards, up, sign, length, width))
            joint = placed[-1].end
        return placed


def random_body(rng: np.random.Generator, stout: float = 0) -> Crayfish:
    """`stout`, from 0 to 1, gives the broad body and heavy claws of an old male, or of other species."""
    kind = str(rng.choice(["above", "slanted", "side", "below"], p=[0.5, 0.17, 0.21, 0.12]))
    degrees = {"slanted": (20, 50), "side": (50, 88)}.get(kind, (0, 15))
    view = _View(np.radians(rng.uniform(*degrees)), kind == "below")
    girth = rng.uniform(0.72, 1.12) + 0.2 * stout
    thorax = _cephalothorax(view, girth)
    abdomen, tail_line = _abdomen(rng, view, girth)
    limbs = _limbs(rng, view, girth, stout)
    if view.from_below:
        parts = [abdomen, thorax, *limbs[-1], *limbs[1]]
    elif view.sideways:
        parts = [*limbs[-1], abdomen, thorax, *limbs[1]]
    else:
        parts = [*limbs[-1], *limbs[1], abdomen, thorax]
    antennae = []
    for sign in _SIDES:
        angle, bend, length = rng.uniform([0, -0.5, 0.35], [1.1, 2.8, 1.1])
        towards = -1 if view.sideways and rng.random() < 0.6 else sign
        antennae += [whip(view.point(0.49, 0.045 * sign, 0), length, towards * angle, towards * bend)]
        antennae += [whip(view.point(0.5, 0.014 * sign, 0.02), 0.15, sign * fork, bend / 5) for fork in (0.05, 0.4)]
    return Crayfish(parts, antennae * (rng.random() < 0.9), np.array([plates.CARAPACE.length, *tail_line]))


def _cephalothorax(view: _View, girth: float) -> Part:
    def pair(plate: Plate, x: float, y: float, z: float, outwards: float) -> list[Placed]:
        return [view.place(plate, view.point(x, y * sign, z), outwards, 0, sign, 1, 1) for sign in _SIDES]

    scales, eyes = pair(plates.ANTENNAL_SCALE, 0.41, 0.034, 0, 0.16), pair(plates.EYE, 0.418, 0.028, 0.04, 0.95)
    shell = plates.THORAX_BELOW if view.from_below else plates.CARAPACE_SIDE if view.sideways else plates.CARAPACE
    over = pair(plates.MAXILLIPED, 0.31, 0.026, 0, 0.1) if view.from_below else eyes[1:] * view.sideways
    return Part("cephalothorax", 0j, [*scales, *eyes, Placed(shell, 0j, 1, 1j * girth), *over])


def _abdomen(rng: np.random.Generator, view: _View, girth: float) -> tuple[Part, list[complex]]:
    """The part, and its middle line from the front. The tail may be straight, bent aside, or curled under the body."""
    ring = plates.RING_BELOW if view.from_below else plates.RING_SIDE if view.sideways else plates.ABDOMEN_RING
    aside = rng.normal(0, 0.05) * np.cos(view.roll)
    curl = rng.uniform(0.25, 0.55) if rng.random() < 0.25 else rng.uniform(-0.02, 0.16)
    length, width, taper = rng.uniform(0.8, 1.2), girth * rng.uniform(0.85, 1.12), rng.uniform(0.4, 1.2)
    pitches = rng.uniform(-0.1, 0.3) * view.sideways - curl * np.array([0.2, 0.6, 1.3, 2.2, 3.2, 4.2, 5.2])
    rings, joint = [], 0j
    for index, narrowing in enumerate(RING_WIDTHS):
        outwards = np.pi + aside * (index + 1)
        rings.append(view.place(ring, joint, outwards, pitches[index], -1, length, width * narrowing**taper))
        joint = rings[-1].end
    size, spread = rng.uniform(0.85, 1.25), rng.uniform(0.15, 1.15)
    flat = size * max(np.cos(view.roll), 0.55)
    fan = [
        view.place(
            plates.UROPOD,
            rings[-1].at(0.045 + 0.045j * sign * np.cos(view.roll)),
            outwards + sign * spread * share,
            pitches[-1],
            -1,
            size,
            flat,
        )
        for share in (1, 0.45)
        for sign in _SIDES
    ]
    telson = view.place(plates.TELSON, joint, outwards, pitches[-1], -1, size, flat)
    line = [*(segment.joint for segment in rings), joint, telson.end]
    folded_over = view.from_below and pitches[-1] < -np.pi / 2
    placed = [*rings[::-1], *fan, telson] if folded_over else [*fan, telson, *rings[::-1]]
    return Part("abdomen", 0j, placed), line


def _limbs(rng: np.random.Generator, view: _View, girth: float, stout: float) -> dict[int, list[Part]]:
    """Each side's legs and claw, in painting order. Now and then one has been lost."""
    leg_length, leg_width = rng.uniform(0.8, 1.25), rng.uniform(0.55, 1.1)
    standing = rng.uniform(0.6, 1.2) if view.roll > 0.35 else rng.uniform(0, 1) ** 2
    swept, unruly = rng.normal(0, 0.22), rng.uniform(0.6, 2)
    claw_size, claw_width = rng.triangular(0.5, 0.95, 1.25), rng.triangular(0.65, 1, 1.75)
    claw_size, claw_width = claw_size + 0.15 * stout, claw_width + 0.7 * stout
    shoulder, palm, clawless = rng.uniform(12, 80), rng.uniform(-28, 30), rng.random() < 0.04
    hip_width = (0.045 if view.from_below else 0.085) * girth
    limbs: dict[int, list[Part]] = {sign: [] for sign in _SIDES}
    for sign in _SIDES:
        for leg in np.flatnonzero(rng.random(4) > 0.06)[::-1]:
            bends = _LEG_ANGLES[leg] + unruly * rng.normal(0, [0.1, 0.2, 0.12, 0.12]) + [swept, 0, 0, 0]
            ups = standing * np.array([0.1, -0.6, -0.9, -1.0]) + rng.normal(0, 0.12, 4)
            hip = view.point(LEG_HIPS[leg], hip_width * sign, -0.085 * girth)
            angles = np.c_[bends.cumsum(), ups]
            links = view.chain(plates.LEG, hip, angles, sign, leg_length * LEG_SIZES[leg], leg_width)
            limbs[sign].append(Part("walking_leg", hip, links[::-1]))
        if clawless or rng.random() < 0.05:
            continue
        size = claw_size * (rng.uniform(0.55, 0.8) if rng.random() < 0.06 else rng.uniform(0.95, 1.05))
        first, last = np.radians([shoulder + rng.normal(0, 9), palm + rng.normal(0, 13)])
        last = max(last, 0.12 - 0.62 * first)  # so that the claws hardly cross
        angles = np.c_[[first, 0.45 * first + 0.55 * last, last], rng.normal([-0.1, -0.1, -0.2], 0.22)]
        joint = view.point(0.285, 0.8 * hip_width * sign, -0.07 * girth)
        arm = view.chain((plates.MERUS, plates.CARPUS), joint, angles[:2], sign, size * rng.uniform(0.8, 1.05), size)
        hand = view.place(plates.PALM, arm[-1].end, last, angles[2, 1], sign, size, size * claw_width)
        gape = rect(1, -sign * rng.uniform(0, 0.7) ** 2)
        finger = Placed(plates.FINGER, hand.at(plates.FINGER_HINGE), hand.along * gape, hand.across * gape, hand.pale)
        limbs[sign].append(Part("claw", joint, [arm[0], finger, hand, arm[1]]))
    return limbs
