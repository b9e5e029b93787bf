"""A crayfish as jointed plates: geometry only, with no colour or pixels.

Points are complex numbers. `assemble` works in body lengths, with the head towards +x and the origin where the
cephalothorax meets the abdomen; `Crayfish.moved` takes the result into a picture.
"""

from cmath import phase, rect
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from crayfish_mm.data.sample import plates
from crayfish_mm.data.sample.plates import Plate, Points

GONAD_SITE = 0.025 + 0j
_SIDES = (-1, 1)
LEG_HIPS = (0.225, 0.165, 0.105, 0.04)
LEG_SIZES = (0.92, 1.04, 1.0, 0.94)
_LEG_ANGLES = np.radians([[78, -34, -12, -10], [96, -24, -12, -10], [108, 30, 12, 10], [128, 28, 10, 8]])
RING_WIDTHS = (0.9, 0.97, 0.94, 0.87, 0.78, 0.66)


@dataclass(frozen=True)
class Pose:
    """Joint angles in radians, each relative to the plate before, and the animal's build.

    Attributes:
        curl: The sideways bend at each joint of the abdomen.
        tuck: 0 to 1: how far the tail is folded under, which shortens it in the picture.
        fan: How far the outer uropods are spread.
        legs: (2 sides, 4 legs, 4 joints), outwards from the head's direction.
        arms: (2 sides, 4): shoulder, elbow, wrist and the gape of the finger.
        claw_sizes: For each side; 0 for a lost claw.
        antennae: (2 sides, 2): the direction at the base, and the bend along the length.
    """

    curl: float
    tuck: float
    fan: float
    legs: NDArray[np.floating]
    arms: NDArray[np.floating]
    claw_sizes: NDArray[np.floating]
    antennae: NDArray[np.floating]


@dataclass(frozen=True)
class Placed:
    """A plate whose point (x, y) lies at `joint + x * along + y * across`, made paler by the tone `pale`."""

    plate: Plate
    joint: complex
    along: complex
    across: complex
    pale: float = 0.0

    def at(self, point: complex) -> complex:
        return self.joint + point.real * self.along + point.imag * self.across

    @property
    def end(self) -> complex:
        return self.at(self.plate.length)

    @property
    def outline(self) -> Points:
        return self.joint + self.plate.outline.real * self.along + self.plate.outline.imag * self.across


@dataclass(frozen=True)
class Part:
    """What one label covers. Its plates are in painting order; `joint` is where it is attached to the body."""

    label: str
    joint: complex
    plates: Sequence[Placed]


@dataclass(frozen=True)
class Crayfish:
    """An animal in some frame.

    Attributes:
        parts: In painting order, from the ground up.
        antennae: Centre lines, from the base. They belong to no part.
        spine: From the tip of the rostrum, through the abdomen's joints, to the end of the tail.
        origin: The middle of the line between the cephalothorax and the abdomen, which is square to `heading`.
        heading: Towards the head, and one body length long.
    """

    parts: Sequence[Part]
    antennae: Sequence[Points]
    spine: Points
    origin: complex = 0j
    heading: complex = 1 + 0j

    @property
    def gonad_site(self) -> complex:
        return self.origin + GONAD_SITE * self.heading

    def moved(self, shift: complex, turn: complex) -> "Crayfish":
        """The animal with every point z taken to `shift + turn * z`: `turn` both rotates and scales."""

        def move(p: Placed) -> Placed:
            return Placed(p.plate, shift + turn * p.joint, turn * p.along, turn * p.across, p.pale)

        parts = [Part(part.label, shift + turn * part.joint, [move(p) for p in part.plates]) for part in self.parts]
        antennae = [shift + turn * line for line in self.antennae]
        return Crayfish(parts, antennae, shift + turn * self.spine, shift + turn * self.origin, turn * self.heading)

    def mirrored(self) -> "Crayfish":
        """Its mirror image in the x axis."""

        def mirror(p: Placed) -> Placed:
            return Placed(p.plate, p.joint.conjugate(), p.along.conjugate(), p.across.conjugate(), p.pale)

        parts = [Part(part.label, part.joint.conjugate(), [mirror(p) for p in part.plates]) for part in self.parts]
        antennae = [line.conj() for line in self.antennae]
        return Crayfish(parts, antennae, self.spine.conj(), self.origin.conjugate(), self.heading.conjugate())


def random_pose(rng: np.random.Generator) -> Pose:
    shoulders = rng.uniform(34, 64) + rng.uniform(-9, 9, 2)
    palms = rng.uniform(-20, 16) + rng.uniform(-12, 12, 2)
    # Held wide enough that the two claws do not cross in front of the head.
    palms = np.maximum(palms, 18 - 0.62 * shoulders)
    bends = palms - shoulders
    return Pose(
        curl=float(np.clip(rng.normal(0, 0.075), -0.16, 0.16)),
        tuck=rng.uniform(0, 1) ** 3,
        fan=rng.uniform(0.5, 1.05),
        legs=_LEG_ANGLES
        + rng.normal(0, 0.12, (2, 1, 1)) * [1, 0, 0, 0]
        + rng.normal(0, [0.07, 0.17, 0.12, 0.12], (2, 4, 4)),
        arms=np.radians(np.stack([shoulders, 0.55 * bends, 0.45 * bends, rng.uniform(3, 26, 2)], axis=1)),
        claw_sizes=rng.uniform(0.86, 1.12) * rng.uniform(0.94, 1.04, 2) * (rng.random(2) > 0.06),
        antennae=np.stack([rng.uniform(0.1, 0.6, 2), rng.uniform(0.2, 2.6, 2)], axis=1),
    )


def assemble(pose: Pose, from_below: bool = False) -> Crayfish:
    """The animal from above, or its underside without a gonad."""
    thorax = _cephalothorax(from_below)
    abdomen, tail_line = _abdomen(pose, from_below)
    limbs = [_leg(pose, side, leg, from_below) for leg in (3, 2, 1, 0) for side in range(2)]
    limbs += [_cheliped(pose, side, from_below) for side in range(2) if pose.claw_sizes[side]]
    parts = [abdomen, thorax, *limbs] if from_below else [*limbs, abdomen, thorax]
    antennae = []
    for sign, (angle, bend) in zip(_SIDES, pose.antennae, strict=True):
        antennae.append(whip(0.49 + 0.05j * sign, 0.8, sign * angle, sign * bend))
        antennae += [whip(0.5 + 0.014j * sign, 0.15, sign * fork, sign * bend / 5) for fork in (0.05, 0.4)]
    return Crayfish(parts, antennae, np.array([plates.CARAPACE.length, *tail_line]))


def with_gonad(animal: Crayfish, sex: str) -> Crayfish:
    """An underside from `assemble`, not yet moved, with one more part: the gonad, labelled `female` or `male`."""
    if sex == "female":
        organs = [_place(plates.ANNULUS, GONAD_SITE + 0.01, 0)]
    else:
        organs = [_place(plates.GONOPOD, GONAD_SITE - 0.056 + 0.032j * sign, -0.14, sign) for sign in _SIDES]
    return replace(animal, parts=[*animal.parts, Part(sex, GONAD_SITE, organs)])


def _place(
    plate: Plate, joint: complex, angle: float, sign: int = 1, length: float = 1, width: float = 1, pale: float = 0
) -> Placed:
    """`sign` -1 gives the mirror image, for the other side of the body."""
    direction = rect(1, sign * angle)
    return Placed(plate, joint, direction * length, direction * 1j * sign * width, pale)


def _chain(
    links: Sequence[Plate],
    joint: complex,
    bends: NDArray[np.floating],
    sign: int,
    length: float,
    width: float,
    pale: float,
) -> list[Placed]:
    placed = []
    for plate, angle in zip(links, np.cumsum(bends), strict=True):
        placed.append(_place(plate, joint, angle, sign, length, width, pale))
        joint = placed[-1].end
    return placed


def _cephalothorax(from_below: bool) -> Part:
    head = [_place(plates.ANTENNAL_SCALE, 0.41 + 0.034j * sign, 0.16, sign) for sign in _SIDES]
    head += [_place(plates.EYE, 0.418 + 0.028j * sign, 0.95, sign) for sign in _SIDES]
    if not from_below:
        return Part("cephalothorax", 0j, [*head, _place(plates.CARAPACE, 0j, 0)])
    mouth = [_place(plates.MAXILLIPED, 0.31 + 0.026j * sign, 0.1, sign) for sign in _SIDES]
    return Part("cephalothorax", 0j, [*head, _place(plates.THORAX_BELOW, 0j, 0), *mouth])


def _abdomen(pose: Pose, from_below: bool) -> tuple[Part, list[complex]]:
    """The part, and its middle line from the front."""
    ring, pale = (plates.RING_BELOW, 0.16) if from_below else (plates.ABDOMEN_RING, 0.0)
    rings, joint, angle = [], 0j, np.pi
    for index, width in enumerate(RING_WIDTHS):
        angle += pose.curl
        rings.append(_place(ring, joint, angle, length=1 - 0.5 * pose.tuck * (index / 5) ** 2, width=width))
        joint = rings[-1].end
    shortened = 1.15 - 0.5 * pose.tuck
    fan = [
        _place(plates.UROPOD, rings[-1].at(0.045 + 0.045j * sign), angle + sign * spread, length=shortened, pale=pale)
        for spread in (pose.fan, pose.fan * 0.45)
        for sign in _SIDES
    ]
    telson = _place(plates.TELSON, joint, angle, length=shortened, pale=pale)
    swimmerets = [
        _place(plates.SWIMMERET, segment.at(0.055 + 0.072j * sign), phase(segment.along) - sign * 2.1)
        for segment in (rings[1:5] if from_below else [])
        for sign in _SIDES
    ]
    line = [*(segment.joint for segment in rings), joint, telson.end]
    return Part("abdomen", 0j, [*fan, telson, *rings[::-1], *swimmerets]), line


def _leg(pose: Pose, side: int, leg: int, from_below: bool) -> Part:
    sign, bends = _SIDES[side], pose.legs[side, leg]
    hip = LEG_HIPS[leg] + 0.085j * sign
    bases = []
    if from_below:  # The last legs stand further apart, around the gonad.
        bases = [_place(plates.COXA, LEG_HIPS[leg] + (0.074j if leg == 3 else 0.04j) * sign, bends[0], sign)]
        hip = bases[0].end
    links = _chain(plates.LEG, hip, bends, sign, LEG_SIZES[leg], 1, 0.15 * from_below)
    return Part("walking_leg", hip, [*links[::-1], *bases])


def _cheliped(pose: Pose, side: int, from_below: bool) -> Part:
    sign, size, pale = _SIDES[side], pose.claw_sizes[side], 0.17 * from_below
    shoulder, bends, gape = 0.285 + 0.07j * sign, pose.arms[side, :3], pose.arms[side, 3]
    merus, carpus, palm = _chain((plates.MERUS, plates.CARPUS, plates.PALM), shoulder, bends, sign, size, size, pale)
    finger = _place(plates.FINGER, palm.at(plates.FINGER_HINGE), bends.sum() - gape, sign, size, size, pale)
    bases = [_place(plates.COXA, 0.275 + 0.04j * sign, bends[0], sign, 1.1, 1.2)] if from_below else []
    return Part("claw", shoulder, [merus, finger, palm, carpus, *bases])


def whip(base: complex, length: float, angle: float, bend: float) -> Points:
    steps = np.exp(1j * (angle + bend * np.linspace(0, 1, 24) ** 1.2)) * length / 24
    return base + np.concatenate([[0], np.cumsum(steps)])
