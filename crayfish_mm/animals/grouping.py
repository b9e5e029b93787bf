"""Which parts belong to one animal.

A cephalothorax and an abdomen pair up when they meet end to end. A limb goes to the cephalothorax that it grows out
of. Each possibility has a cost, and the cheapest are taken first; when a rival costs nearly as little, the choice is
marked as doubtful. The proportions are those of a red swamp crayfish seen from above or below, with wide allowances.
"""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from crayfish_mm.animals.parts import Part, Points, unit
from crayfish_mm.animals.record import SIDES

_PAIR_LIMIT, _PAIR_MARGIN = 7.0, 1.0
_LIMB_LIMIT, _LIMB_MARGIN = 5.5, 0.5
_CLOSE_FIT = 3.0
_SAME_PART, _SAME_LIMB = 0.6, 0.4
_FARTHEST_LIMB = 4.2  # In lengths of the cephalothorax. Beyond it, every cost is over its limit.

WALKING_LEGS = 8

Span = tuple[float, float]


@dataclass(frozen=True)
class _Socket:
    """Where a kind of limb comes out, in lengths of the cephalothorax, and where it goes from there.

    Attributes:
        ahead: How far from the cut line towards the head; `aside` is how far from the middle line.
        angle: Of the line from the base to the tip, in radians from the head's direction.
        reach: From the socket to the tip.
    """

    ahead: Span
    aside: Span
    angle: Span
    reach: Span


_CLAW = _Socket((0.55, 0.75), (0.1, 0.24), (0.2, 1.1), (1.0, 1.6))
_LEG = _Socket((0.0, 0.5), (0.15, 0.28), (0.6, 2.9), (0.45, 0.8))


@dataclass
class PartGroup:
    """One animal's parts. `cut` is the middle of the cut line, and `heading` a unit vector towards the head.

    Attributes:
        claws: By side, left or right as seen from above.
        contested: Limbs that may be this animal's or a neighbour's, and are given to neither.
        spare_claws: Further claws that grow out of it, on a side that has one already.
        gap: Between the cephalothorax and the abdomen, in pixels.
        doubtful: Another pairing of cephalothorax and abdomen fits nearly as well.
    """

    thorax: Part | None
    abdomen: Part | None
    cut: complex = 0j
    heading: complex = 1
    gap: float = 0.0
    doubtful: bool = False
    claws: dict[str, Part] = field(default_factory=dict)
    legs: list[Part] = field(default_factory=list)
    contested: list[Part] = field(default_factory=list)
    spare_claws: list[Part] = field(default_factory=list)

    @property
    def trunk(self) -> list[Part]:
        return [part for part in (self.thorax, self.abdomen) if part]

    @property
    def size(self) -> float:
        """The length of the cephalothorax, or a guess from the abdomen when much of it is hidden."""
        return max(self.thorax.length if self.thorax else 0, 0.85 * self.abdomen.length if self.abdomen else 0)

    def shows_side(self, side: str) -> bool:
        """Whether legs stand out on that side. On an animal that is seen from the side, all lie under its belly."""
        aside = [((leg.centre - self.cut) / self.heading).imag / self.size for leg in self.legs]
        return any(each * (-1 if side == "left" else 1) > _LEG.aside[1] for each in aside)

    def shoulder(self, side: str) -> complex:
        """Where that claw would come out."""
        aside = _CLAW.aside[1] * (-1 if side == "left" else 1)
        return self.cut + self.heading * self.size * complex(sum(_CLAW.ahead) / 2, aside)


def group_parts(
    thoraxes: Sequence[Part], abdomens: Sequence[Part], claws: Sequence[Part], legs: Sequence[Part]
) -> list[PartGroup]:
    """A group for each pair and for each half without a partner. Limbs, given best first, may fit none."""
    claw_ends, leg_ends = _ends(claws), _ends(legs)
    groups = [
        _facing(group.thorax, claw_ends, leg_ends) if group.thorax and not group.abdomen else group
        for group in _pair_up(thoraxes, abdomens)
    ]
    if hosts := [group for group in groups if group.thorax]:
        _give_claws(claws, hosts, _limb_costs(claw_ends, hosts, _CLAW))
        for leg, costs in zip(legs, _limb_costs(leg_ends, hosts, _LEG).min(axis=2), strict=True):
            if (owner := _owner(leg, costs, hosts)) is not None:
                hosts[owner].legs.append(leg)
        for host in hosts:
            if len(host.legs) > WALKING_LEGS:  # Where legs cross, a model may outline one twice, or a piece of two.
                better = {leg.index: [other for other in legs if other.index < leg.index] for leg in host.legs}
                host.legs = [leg for leg in host.legs if leg.share_under(better[leg.index]) < _SAME_LIMB]
            _give_far_claw(host)
    return groups


def fits_as_claw(claws: Sequence[Part], group: PartGroup, side: str) -> bool:
    """Whether one of these lies just as that claw of the animal would."""
    return bool((_limb_costs(_ends(claws), [group], _CLAW)[:, 0, SIDES.index(side)] < _CLOSE_FIT).any())


def _ends(limbs: Sequence[Part]) -> Points:
    return np.array([limb.ends for limb in limbs], complex).reshape(-1, 2)


def _facing(thorax: Part, claw_ends: Points, leg_ends: Points) -> PartGroup:
    """Decide which way a cephalothorax without an abdomen faces: the way that the limbs around it fit better."""
    headings = (thorax.axis, -thorax.axis)
    ways = [PartGroup(thorax, None, thorax.centre - heading * thorax.length * 0.45, heading) for heading in headings]
    costs = np.concatenate([_limb_costs(claw_ends, ways, _CLAW), _limb_costs(leg_ends, ways, _LEG)]).min(axis=2)
    return ways[int(costs.clip(max=_LIMB_LIMIT).sum(axis=0).argmin())]


def _pair_up(thoraxes: Sequence[Part], abdomens: Sequence[Part]) -> list[PartGroup]:
    apart = np.abs(np.subtract.outer(*([part.centre for part in parts] for parts in (thoraxes, abdomens))))
    sizes = np.maximum.outer(*([part.length for part in parts] for parts in (thoraxes, abdomens)))
    costs = np.full(apart.shape, math.inf)
    for row, column in np.argwhere((0.25 * sizes < apart) & (apart < 1.6 * sizes)):
        costs[row, column] = _pair_cost(thoraxes[row], abdomens[column])
    partners: dict[int, int] = {}
    for row, column in sorted(np.argwhere(costs < _PAIR_LIMIT).tolist(), key=lambda pair: costs[*pair]):
        if row not in partners and column not in partners.values():
            partners[row] = column
    spare_rows = [row for row in range(len(thoraxes)) if row not in partners]
    spare_columns = [column for column in range(len(abdomens)) if column not in partners.values()]
    groups = []
    for row, column in partners.items():
        rivals = [*costs[spare_rows, column], *costs[row, spare_columns]]
        rivals += [costs[row, c] + costs[r, column] - costs[r, c] for r, c in partners.items() if r != row]
        groups.append(_joined(thoraxes[row], abdomens[column]))
        groups[-1].doubtful = bool(min(rivals, default=math.inf) < costs[row, column] + _PAIR_MARGIN)
    # Where animals overlap, a model may outline one part twice. The spare outline is no further animal.
    paired = [part for group in groups for part in group.trunk]
    halves = [PartGroup(thoraxes[row], None) for row in spare_rows] + [
        PartGroup(None, abdomens[c]) for c in spare_columns
    ]
    return groups + [half for half in halves if half.trunk[0].share_within(paired) < _SAME_PART]


def _pair_cost(thorax: Part, abdomen: Part) -> float:
    size, between = max(thorax.length, abdomen.length), thorax.centre - abdomen.centre
    gap = thorax.distances(abdomen).min() / size
    unequal = max(abs(math.log(thorax.area / abdomen.area)) - 0.5, 0)
    return gap / 0.1 + (thorax.angle_to(between) / 0.35) ** 2 + (abdomen.angle_to(between) / 0.55) ** 2 + unequal


def _joined(thorax: Part, abdomen: Part) -> PartGroup:
    """The group of a cephalothorax and its abdomen.

    The cut is on the middle line of the cephalothorax, level with where the two parts meet.
    """
    distances = thorax.distances(abdomen)
    gap = float(distances.min())
    seam = thorax.points[distances <= gap + 0.04 * thorax.length]
    forwards = unit(thorax.centre - complex(seam.mean()))
    axis = thorax.axis if (thorax.axis / forwards).real > 0 else -thorax.axis
    heading = unit(forwards + axis * 8 * thorax.elongation**2)
    behind = float(np.median(((seam - thorax.centre) / heading).real)) - gap / 2
    return PartGroup(thorax, abdomen, thorax.centre + heading * behind, heading, gap)


def _give_claws(claws: Sequence[Part], hosts: Sequence[PartGroup], fits: NDArray[np.floating]) -> None:
    """Give each animal at most one claw on each side, the surest first. `fits` are their `_limb_costs`."""
    costs = fits.copy()
    queue = sorted((each.min(), index) for index, each in enumerate(costs))
    while queue:
        cost, index = heapq.heappop(queue)
        claw, best = claws[index], costs[index].min()
        if best > cost:  # Another claw has taken its first choice.
            heapq.heappush(queue, (best, index))
        elif (owner := _owner(claw, costs[index].min(axis=1), hosts)) is not None:
            side = int(costs[index, owner].argmin())
            hosts[owner].claws[SIDES[side]] = claw
            costs[:, owner, side] = math.inf
        elif best >= _LIMB_LIMIT and fits[index].min() < _CLOSE_FIT:
            host = hosts[int(fits[index].min(axis=1).argmin())]
            if claw.share_under([c for each in hosts for c in each.claws.values()]) < _SAME_LIMB:
                host.spare_claws.append(claw)


def _give_far_claw(host: PartGroup) -> None:
    """Seen from the side, both claws come out on the side of the belly."""
    if len(host.claws) == len(host.spare_claws) == 1 and host.legs:
        (far,) = {*SIDES} - host.claws.keys()
        if not host.shows_side(far):
            host.claws[far] = host.spare_claws.pop()


def _owner(limb: Part, costs: NDArray[np.floating], hosts: Sequence[PartGroup]) -> int | None:
    """The one animal that the limb clearly fits best. Where several fit, each notes it as contested."""
    if (best := costs.min()) >= _LIMB_LIMIT:
        return None
    first, *others = np.flatnonzero(costs < best + _LIMB_MARGIN).tolist()
    if not others:
        return first
    for candidate in (first, *others):
        hosts[candidate].contested.append(limb)
    return None


def _limb_costs(limb_ends: Points, hosts: Sequence[PartGroup], socket: _Socket) -> NDArray[np.floating]:
    """(limbs, hosts, 2 sides), taking as the base whichever end of the limb fits better."""
    cuts, scales = np.array([(host.cut, host.heading * host.size) for host in hosts]).T
    near, host = np.nonzero(np.abs(limb_ends[:, :1] - cuts) < _FARTHEST_LIMB * np.abs(scales))
    ends = (limb_ends[near] - cuts[host, None]) / scales[host, None]
    bases = np.stack([ends.conj(), ends], axis=-1)
    tips = bases[:, ::-1]
    sockets = bases.real.clip(*socket.ahead) + 1j * bases.imag.clip(*socket.aside)
    apart, limb = bases - sockets, tips - sockets

    def beyond(values: NDArray[np.floating], span: Span) -> NDArray[np.floating]:
        return np.abs(values - values.clip(*span))

    # A base that is far from its socket may only be hidden under a neighbour, so that cost levels off. The limb must
    # then point back at the socket.
    bend = np.abs(np.angle((tips - bases) * limb.conj()))
    reach = np.abs(limb)
    costs = 1.5 * np.log1p(np.abs(apart) / 0.06) + 2 * bend
    costs += 3 * beyond(np.angle(limb * -1j) + np.pi / 2, socket.angle)
    costs += 8 * (reach - socket.reach[1]).clip(0) + 4 * (socket.reach[0] - reach).clip(0)
    table = np.full((len(limb_ends), len(hosts), 2), math.inf)
    table[near, host] = costs.min(axis=1)
    return table
