"""Dealing groups of images into parts, in a way that adding a photograph hardly changes.

Groups that show the same classes form a stratum. Each stratum stands in a line from 0 to 1, in an order drawn from its
groups' names, and the line is cut by the parts' shares. A new image lengthens only its own line, so at most one other
crosses each cut.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_ANY = ""
"""A trait that every group has."""
_ENOUGH = (1, 2, 5)
"""How many groups with a trait a part must hold before it gives one to train, to val and to test."""


@dataclass(frozen=True)
class Group:
    """Images that stay together. `traits` are what is to be balanced, such as the classes that they show."""

    name: str
    images: int
    traits: frozenset[str]


def deal(
    groups: Sequence[Group], shares: Sequence[float], seed: int, present: Sequence[Collection[str] | None] = ()
) -> list[int]:
    """The index in `shares` of each group's part. No part with a share is left empty.

    Args:
        present: For train, val and test, the traits of the images that each has already; None if it has no image.
            If this is given, each trait is also brought into each part, as far as there are groups that have it.
    """
    places = _places(groups, seed)
    parts = _cut(groups, places, np.array(shares, dtype=float))
    traits = [{_ANY, *(group.traits if present else ())} for group in groups]
    held = [Counter(() if each is None else {_ANY, *each}) for each in present or [None] * len(shares)]
    holders = defaultdict(list)
    for index in np.argsort(places, kind="stable").tolist():
        held[parts[index]].update(traits[index])
        for trait in traits[index]:
            holders[trait].append(index)

    def can_give(index: int, trait: str, part: int) -> bool:
        """Train gets a class before val does, and val before test. A part never gives up its last image."""
        own = held[parts[index]]
        if trait == _ANY:
            return own[_ANY] > 1 and all(held[0][each] > 1 for each in traits[index] if parts[index] == 0)
        return parts[index] > part or (own[trait] >= _ENOUGH[part] and all(own[each] > 1 for each in traits[index]))

    for trait in sorted(holders, reverse=True):  # `_ANY` comes last.
        for part in np.flatnonzero(shares).tolist():
            if held[part][trait]:
                continue
            givers = [index for index in holders[trait] if can_give(index, trait, part)]
            if trait == _ANY:
                givers = givers or [index for index in holders[trait] if held[parts[index]][_ANY] > 1]
            # The group next to the part's own stretch of the line is the one that would have come there first.
            before, after = ([i for i in givers if (parts[i] < part) == side] for side in (True, False))
            for index in (before[-1:] or after[:1]) if trait != _ANY else (after[:1] or before[-1:]):
                held[parts[index]].subtract(traits[index])
                held[part].update(traits[index])
                parts[index] = part
    if present and 0 in parts and len(set(parts)) == len(parts):
        # With one group for each part, no line can be cut by the shares, but train can at least have the most images.
        largest, trained = max(range(len(groups)), key=lambda i: (groups[i].images, parts[i] == 0)), parts.index(0)
        if groups[trained].traits <= groups[largest].traits:
            parts[trained], parts[largest] = parts[largest], 0
    return parts


def _places(groups: Sequence[Group], seed: int) -> NDArray[np.float64]:
    """Each group's place in its stratum's line. Each line has its own offset, so small strata favour no part."""
    strata = defaultdict(list)
    for index in sorted(range(len(groups)), key=lambda index: _draw(seed, groups[index].name)):
        strata[groups[index].traits].append(index)
    places = np.empty(len(groups))
    for traits, members in strata.items():
        sizes = np.array([groups[index].images for index in members])
        places[members] = (sizes.cumsum() - sizes * _draw(seed, repr(sorted(traits)))) / sizes.sum()
    return places


def _cut(groups: Sequence[Group], places: NDArray[np.float64], shares: NDArray[np.float64]) -> list[int]:
    order = np.argsort(places, kind="stable")
    images_before = np.cumsum([0, *(groups[index].images for index in order)])
    # With single images, rounding puts a cut off by less than one image for each stratum. Large groups can put it off
    # by far more, and then the cut is moved back.
    slack = len({group.traits for group in groups}) * len(groups) / images_before[-1]
    cuts = []
    for share in shares.cumsum()[:-1] / shares.sum():
        errors = np.abs(images_before - share * images_before[-1])
        allowed = np.flatnonzero(errors <= max(slack, errors.min()))
        cuts.append(
            np.clip(np.searchsorted(places[order], share), allowed[0], allowed[-1]) if share < 1 else len(order)
        )
    return np.searchsorted(cuts, np.argsort(order), side="right").tolist()


def _draw(seed: int, text: str) -> float:
    """A number between 0 and 1 that depends on nothing else, and is the same on every machine."""
    digest = hashlib.sha256(f"{seed} {text}".encode(errors="replace")).digest()
    return (int.from_bytes(digest[:4]) + 0.5) / 2**32
