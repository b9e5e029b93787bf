"""Animals other than crayfish: which classes are their parts, and which parts touch to make one animal."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from crayfish_mm.animals.parts import last_word, part_roles
from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.common.names import name_key
from crayfish_mm.detection.shapes import Piece

_TRUNK_WORDS = (
    "head 头 头部 鱼头 cephalothorax carapace thorax body trunk 身体 躯干 鱼身 abdomen 腹部 tail 尾 尾部 鱼尾 stem"
)
_LIMB_WORDS = "fin 鳍 鱼鳍 wing flipper beak eye leg claw arm antenna antennae leaf root"
_TOUCHING = 0.12  # Parts touch within this share of the square root of the smaller one's area.


@dataclass(frozen=True)
class Anatomy:
    """An animal has one of each `trunk` class, and any number of `limbs`. With no trunk, each instance is an animal."""

    trunk: tuple[str, ...] = ()
    limbs: tuple[str, ...] = ()

    @classmethod
    def usual(cls, classes: Sequence[str]) -> "Anatomy | None":
        """What the classes' names suggest. None for a crayfish's parts, which have rules of their own."""
        if part_roles(classes):
            return None
        order = _TRUNK_WORDS.split()
        trunk = sorted((name for name in classes if last_word(name) in order), key=lambda n: order.index(last_word(n)))
        limbs = [name for name in classes if last_word(name) in _LIMB_WORDS.split()]
        # `male head` and `female head` are kinds of one thing, and not parts of one animal.
        distinct = len({last_word(name) for name in trunk}) == len(trunk)
        return cls(tuple(trunk), tuple(limbs)) if trunk and distinct and len(trunk + limbs) > 1 else cls()

    @classmethod
    def described(cls, text: str, classes: Sequence[str]) -> "Anatomy":
        """From `head, body, tail + fin`, or `whole`."""
        if name_key(text) == "whole":
            return cls()
        known = {name_key(name): name for name in classes}
        trunk, limbs = ([each.strip() for each in half.split(",") if each.strip()] for half in text.partition("+")[::2])
        for name in (name for name in trunk + limbs if name_key(name) not in known):
            raise CrayfishError(f"--anatomy: there is no class {name!r}. {suggest(name, classes)}")
        if not trunk or len(set(map(name_key, trunk + limbs))) < len(trunk + limbs):
            raise CrayfishError("--anatomy names each class once: the trunk's, then + and the limbs'")
        return cls(*(tuple(known[name_key(name)] for name in half) for half in (trunk, limbs)))


def join_by_contact(labels: Sequence[str], shapes: Sequence[shapely.Geometry], anatomy: Anatomy) -> list[list[int]]:
    """Each animal's instances. The longest seams are joined first, and never so that an animal has two heads."""
    seams = _seams(shapes, [label in anatomy.trunk or label in anatomy.limbs for label in labels])
    group = {index: [index] for index, label in enumerate(labels) if label in anatomy.trunk and shapes[index].area}
    place = {name: number for number, name in enumerate(anatomy.trunk)}
    trunk_seams = [(a, b) for a, b in seams if a in group and b in group]
    # Neighbours in the anatomy come first, since a head may also touch the next animal's tail.
    for a, b in sorted(trunk_seams, key=lambda pair: abs(place[labels[pair[0]]] - place[labels[pair[1]]])):
        if {labels[i] for i in group[a]}.isdisjoint(labels[i] for i in group[b]):
            merged = group[a] + group[b]
            group |= dict.fromkeys(merged, merged)
    limbs: dict[int, int] = {}
    for a, b in seams:
        for limb, host in ((a, b), (b, a)):
            if labels[limb] in anatomy.limbs and host in group:
                limbs.setdefault(limb, min(group[host]))
    animals = defaultdict(list)
    for index, first in [*((index, min(members)) for index, members in group.items()), *limbs.items()]:
        animals[first].append(index)
    return [sorted(members) for members in animals.values()]


def as_shape(pieces: Sequence[Piece]) -> shapely.Geometry:
    polygons = [shapely.Polygon(outer, holes) for outer, *holes in pieces]
    return shapely.union_all(shapely.make_valid(polygons, method="structure", keep_collapsed=False))


def fused(shapes: Sequence[shapely.Geometry]) -> list[Piece]:
    """The shapes as one outline, with the seams between them closed."""
    gap = _TOUCHING * min(shape.area for shape in shapes) ** 0.5
    whole = shapely.union_all(shapes).buffer(gap, quad_segs=2, join_style="mitre").buffer(-gap, join_style="mitre")
    return [[np.array(each.exterior.coords)[:-1]] for each in shapely.get_parts(whole) if each.area]


def _seams(shapes: Sequence[shapely.Geometry], wanted: Sequence[bool]) -> list[tuple[int, int]]:
    """Pairs that touch, the closest contact first."""
    used = [index for index, shape in enumerate(shapes) if wanted[index] and shape.area]
    grown = [shapes[index].buffer(_TOUCHING * shapes[index].area ** 0.5, quad_segs=2) for index in used]
    contact = {}
    for i, j in (
        shapely.STRtree([shapes[index] for index in used]).query(grown, "intersects").T.tolist() if used else ()
    ):
        if (shapes[used[i]].area, i) < (shapes[used[j]].area, j):
            contact[used[i], used[j]] = grown[i].intersection(shapes[used[j]]).area
    return sorted(contact, key=lambda pair: -contact[pair])
