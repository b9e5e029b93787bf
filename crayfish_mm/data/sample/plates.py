"""The rigid pieces of a red swamp crayfish's shell.

Lengths are in body lengths, from the tip of the rostrum to the end of the tail. A plate hangs from its joint at the
origin and reaches along +x. Points are complex numbers, x + yj.

A tone is a place on an animal's colour ramp: 0 is black, 0.5 its own shell colour and 1 ivory.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

type Points = NDArray[np.complexfloating]


@dataclass(frozen=True)
class Mark:
    """A soft stroke on a plate, or a spot if it has one point. `rise` is in widths; `tone` is added to the plate's."""

    path: Points
    width: float
    rise: float = 0.0
    tone: float = 0.0


@dataclass(frozen=True, eq=False)
class Plate:
    """An outline and its surface.

    Attributes:
        length: From this plate's joint to the next one's.
        tubercle: The radius of the bumps that cover the plate, if any.
        tubercle_tone: How much brighter than the plate they are.
        ring: Curved only from side to side, as a piece of a tube is, instead of domed.
        depth: 1 for a round section, less for a flat one.
    """

    outline: Points
    length: float = 0.0
    tone: float = 0.5
    marks: Sequence[Mark] = ()
    tubercle: float = 0.0
    tubercle_tone: float = 0.0
    ring: bool = False
    depth: float = 0.9


def rounded(points: Points, closed: bool = True) -> Points:
    """Cut every corner twice (Chaikin). A corner that is given twice stays sharp."""
    for _ in range(2):
        following = np.roll(points, -1)
        cut = np.stack([0.75 * points + 0.25 * following, 0.25 * points + 0.75 * following], axis=1).ravel()
        points = cut if closed else np.concatenate([points[:1], cut[:-2], points[-1:]])
    return points


def path_of(text: str) -> Points:
    """Points from "x,y x,y ...", in thousandths of the body length."""
    return np.array([point.split(",") for point in text.split()], float) @ [0.001, 0.001j]


def outline_of(text: str) -> Points:
    return rounded(path_of(text))


def symmetric(text: str) -> Points:
    """An outline from its half on the +y side."""
    return rounded(np.concatenate([path_of(text), path_of(text)[::-1].conj()]))


def _pair(path: Points, width: float, rise: float = 0.0, tone: float = 0.0) -> list[Mark]:
    return [Mark(side, width, rise, tone) for side in (path, path.conj())]


def _leg_segment(length: int, base: int, end: int, tone: float) -> Plate:
    """`length` and the half-widths `base` and `end` are in thousandths."""
    outline = symmetric(
        f"-16,{base - 6} 8,{base} {length / 2},{base + 1} {length - 4},{end + 1} {length + 14},{end - 4}"
    )
    marks = [Mark(path_of(f"{length},0"), 0.03, tone=0.13), Mark(path_of(f"15,0 {length * 0.7},0"), 0.018, tone=-0.1)]
    return Plate(outline, length / 1000, tone, marks, depth=0.7)


_CARAPACE = symmetric("10,0 4,45 -22,88 20,120 120,136 220,129 300,106 370,82 418,62 418,36 460,29 495,13 530,0")
CARAPACE = Plate(
    _CARAPACE,
    length=0.52,
    tone=0.43,
    marks=[
        Mark(path_of("40,0 380,0"), 0.11, tone=-0.15),
        *_pair(path_of("30,112 140,126 270,108"), 0.04, tone=0.12),
        *_pair(path_of("192,0 194,30 225,68 275,88 310,102"), 0.010, -0.55, -0.24),  # The cervical groove.
        *_pair(path_of("190,34 150,5 80,2 22,30"), 0.006, -0.45, -0.12),  # The areola, closed in this species.
        *_pair(path_of("325,50 360,50 402,44"), 0.010, 0.45, 0.16),
        *_pair(path_of("365,27 440,23 490,9 518,0"), 0.008, 0.5, 0.22),
        Mark(path_of("400,0 470,0"), 0.024, -0.3, -0.08),
        *_pair(path_of("16,0 10,45 -6,85 20,110"), 0.007, 0.3, 0.16),
    ],
    tubercle=0.0042,
    tubercle_tone=0.17,
)
EYE = Plate(symmetric("0,12 22,17 42,15 48,0"), tone=0.5, marks=[Mark(path_of("33,0"), 0.04, tone=-0.9)], depth=1)
ANTENNAL_SCALE = Plate(
    symmetric("0,14 40,24 80,14 112,0"), 0.1, 0.56, [Mark(path_of("0,0 100,0"), 0.008, 0.4, -0.15)], depth=0.5
)

_RING = symmetric("-30,0 -30,80 -4,96 30,112 62,108 68,84 74,40 76,0")
ABDOMEN_RING = Plate(
    _RING,
    length=0.06,
    tone=0.48,
    marks=[
        Mark(path_of("-20,0 70,0"), 0.085, tone=-0.33),  # The dark stripe along the back.
        *_pair(path_of("71,0 69,40 63,84 56,104"), 0.007, 0.25, 0.2),
        *_pair(path_of("0,76 35,82 62,76"), 0.007, -0.4, -0.13),
        *_pair(path_of("36,100"), 0.026, tone=0.13),
    ],
    tubercle=0.002,
    tubercle_tone=0.08,
    ring=True,
    depth=0.8,
)
_FAN_RIBS = [Mark(path_of(f"92,{y} 150,{1.25 * y}"), 0.004, -0.4, -0.1) for y in range(-30, 31, 10)]
_FAN_EDGE = Mark(path_of("128,-36 152,0 128,36"), 0.03, tone=0.2)
UROPOD = Plate(
    symmetric("-10,12 35,28 95,46 142,40 156,0"),
    tone=0.47,
    marks=[
        Mark(path_of("0,0 95,0"), 0.009, 0.5, -0.1),
        Mark(path_of("90,-40 100,0 90,40"), 0.005, -0.5, -0.15),
        _FAN_EDGE,
        *_FAN_RIBS,
    ],
    depth=0.35,
)
TELSON = Plate(
    symmetric("-15,0 -15,48 60,46 85,41 135,36 148,0"),
    length=0.145,
    tone=0.44,
    marks=[Mark(path_of("0,0 60,0"), 0.045, tone=-0.18), *_pair(path_of("80,42 78,8"), 0.005, -0.6, -0.18), _FAN_EDGE],
    depth=0.45,
)

LEG = (
    _leg_segment(175, 23, 21, 0.5),
    _leg_segment(72, 20, 20, 0.52),
    _leg_segment(98, 19, 17, 0.54),
    Plate(outline_of("-14,-15 25,-18 52,-8 76,10 76,10 40,15 -14,16"), 0.07, 0.6),
)

# A cheliped's plates have their inner edge, which faces the other claw, towards -y.
MERUS = Plate(
    outline_of(
        "-20,-22 90,-34 120,-33 132,-50 132,-50 142,-34 170,-36 184,-54 184,-54 "
        "192,-36 238,-34 240,36 170,42 70,30 -20,22"
    ),
    length=0.22,
    tone=0.45,
    marks=[Mark(path_of("30,8 210,14"), 0.02, 0.15, -0.12), Mark(path_of("226,-25 226,25"), 0.014, tone=0.22)],
    tubercle=0.0045,
    tubercle_tone=0.24,
)
CARPUS = Plate(
    outline_of("-18,-22 30,-36 50,-38 74,-66 74,-66 76,-40 112,-34 112,36 55,44 -18,26"),
    length=0.092,
    tone=0.4,
    marks=[Mark(path_of("15,4 50,10 90,2"), 0.008, -0.5, -0.15), Mark(path_of("70,-58"), 0.02, tone=0.3)],
    tubercle=0.0058,
    tubercle_tone=0.33,
)
PALM = Plate(
    outline_of(
        "-16,-24 30,-50 110,-58 168,-48 176,-4 205,10 265,14 320,4 378,-20 378,-20 "
        "335,24 270,48 180,58 90,64 20,48 -16,24"
    ),
    length=0.375,
    tone=0.37,
    marks=[Mark(path_of("310,20 372,-16"), 0.04, tone=0.33), Mark(path_of("170,30 260,32 320,16"), 0.009, 0.3, 0.1)],
    tubercle=0.0064,
    tubercle_tone=0.37,
)
FINGER_HINGE = 0.152 - 0.028j
FINGER = Plate(
    outline_of("-16,-20 50,-26 125,-27 185,-12 228,20 228,20 170,10 115,8 55,18 -16,24"),
    length=0.225,
    tone=0.39,
    marks=[Mark(path_of("160,-6 222,16"), 0.04, tone=0.33), Mark(path_of("20,-4 110,-10 170,-3"), 0.009, 0.3, 0.1)],
    tubercle=0.005,
    tubercle_tone=0.33,
)

THORAX_BELOW = Plate(
    _CARAPACE,
    length=CARAPACE.length,
    tone=0.58,
    marks=[
        Mark(path_of("10,0 300,0"), 0.15, -0.22, 0.23),
        *_pair(path_of("0,88 120,98 260,80 380,48"), 0.009, -0.5, -0.3),
        Mark(path_of("110,0 300,0"), 0.008, -0.5, -0.25),
        *(
            Mark(path_of(f"{x - 12},-45 {x},0 {x - 12},45"), 0.007, -0.5, -0.18) for x in (125, 175, 225)
        ),  # The sternites.
        *_pair(path_of("385,16"), 0.028, 0.4, 0.35),  # The mandibles.
    ],
    depth=0.6,
)
RING_BELOW = Plate(
    _RING,
    length=ABDOMEN_RING.length,
    tone=0.6,
    marks=[
        Mark(path_of("-20,0 70,0"), 0.15, -0.12, 0.26),
        Mark(path_of("-20,0 70,0"), 0.012, tone=-0.1),
        Mark(path_of("52,-84 62,0 52,84"), 0.012, 0.45, -0.14),  # The sternite.
        *_pair(path_of("0,82 62,82"), 0.008, -0.5, -0.2),
    ],
    ring=True,
    depth=0.45,
)
SWIMMERET = Plate(outline_of("-6,-8 30,-10 72,-8 72,-8 44,1 66,14 66,14 28,10 -6,8"), tone=0.84)
COXA = Plate(symmetric("-16,16 10,26 44,24 62,16"), 0.05, 0.81, [Mark(path_of("30,-22 30,22"), 0.005, -0.5, -0.15)])
MAXILLIPED = Plate(
    outline_of("-10,-12 80,-12 120,-20 158,-30 158,-30 130,4 85,18 -10,14"),
    tone=0.8,
    marks=[Mark(path_of(f"{x},-20 {x},18"), 0.005, -0.5, -0.2) for x in (40, 88, 122)],
)

# Both gonads are drawn larger than life, so that they survive in a 320 px picture.
ANNULUS = Plate(
    symmetric("-44,0 -36,40 0,64 36,40 44,0"),
    tone=0.98,
    marks=[Mark(path_of("-34,0 -14,9 6,-9 32,0"), 0.013, -0.6, -0.58), *_pair(path_of("0,38"), 0.026, 0.25, 0.05)],
    depth=0.6,
)
GONOPOD = Plate(
    symmetric("-6,14 20,19 60,13 98,13 120,6"),
    tone=1.02,
    marks=[Mark(path_of("15,0 100,0"), 0.005, -0.4, -0.1), Mark(path_of("116,0"), 0.02, tone=-0.22)],
)

# From the side, with the back towards -y.
CARAPACE_SIDE = Plate(
    outline_of(
        "8,-92 120,-112 260,-108 380,-88 450,-72 530,-62 530,-62 455,-42 430,-10 400,40 330,82 220,116 90,122 "
        "-8,96 -24,40 4,-20"
    ),
    length=CARAPACE.length,
    tone=0.45,
    marks=[
        Mark(path_of("30,-88 380,-72"), 0.07, tone=-0.13),
        Mark(path_of("10,88 110,112 230,104 340,66"), 0.03, tone=0.16),
        Mark(path_of("190,-108 200,-50 260,10 340,36 392,28"), 0.010, -0.55, -0.24),  # The cervical groove.
        Mark(path_of("330,-72 420,-62 515,-60"), 0.009, 0.5, 0.2),
    ],
    tubercle=0.0042,
    tubercle_tone=0.17,
)
RING_SIDE = Plate(
    outline_of("-30,-84 30,-92 74,-86 72,0 66,50 48,100 48,100 6,76 -26,40"),
    length=ABDOMEN_RING.length,
    tone=0.48,
    marks=[
        Mark(path_of("-20,-74 70,-74"), 0.05, tone=-0.25),
        Mark(path_of("70,-84 68,0 62,50 48,92"), 0.007, 0.25, 0.2),
        Mark(path_of("0,24 35,30 64,24"), 0.007, -0.4, -0.13),
    ],
    tubercle=0.002,
    tubercle_tone=0.08,
    ring=True,
    depth=0.8,
)
