"""From one picture's instances to its animals, for each kind of model.

A model may outline parts, find whole animals, find gonads, or do several of these.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from pycocotools import mask as coco_mask

from crayfish_mm.animals.absence import NetworkInput
from crayfish_mm.animals.measuring import animals_from_parts
from crayfish_mm.animals.parts import TRUNK, Part, part_roles
from crayfish_mm.animals.record import SEX_FIELDS, Animal
from crayfish_mm.animals.sexing import SexRule, sex_animals
from crayfish_mm.detection.boxes import as_box, at_edge, best_matching, box_areas, box_intersections, box_iou, suppress
from crayfish_mm.detection.instances import Instances

MOST_SEXED = 3000
"""Sexing compares every box with every other, so it looks at no more than this many."""

_SAME_BOX, _SAME_MASK = 0.8, 0.5  # IoU. Neighbours' boxes may overlap a lot, but their masks hardly do.
_TRUNK_INSIDE = 0.8  # The share of the box around its trunk that must lie in an animal's own box.


@dataclass(frozen=True)
class Evidence:
    """What animals are put together from, whichever instances are shown.

    Attributes:
        found: The instances, with fainter claws and gonads than are shown.
        lowest: Parts that score less belong to no animal.
        threshold: The model's own confidence threshold.
        picture: What the network saw. Without it, there is less evidence that a claw is missing.
        needs_claws: The config's key of that name.
    """

    found: Instances
    sex_rule: SexRule | None = None
    lowest: float = 0
    threshold: float = 0
    picture: NetworkInput | None = None
    needs_claws: bool = False


def blank_animal(classes: Sequence[str], has_masks: bool, sexes: bool) -> Animal:
    """An animal of which nothing is known, with the fields that such a model gives."""
    legs = 0 if has_masks and part_roles(classes) else None
    return Animal(box=(0, 0, 0, 0), score=0.0, legs=legs, sex="undetermined" if sexes else None)


def find_animals(shown: Instances, evidence: Evidence) -> list[Animal]:
    """The animals, in pixels and best score first. Their `parts` are places in `shown`."""
    found, rule = evidence.found, evidence.sex_rule
    roles = part_roles(shown.classes) if shown.masks is not None else {}
    if not roles and not rule:
        return _whole_animals(shown)
    shown_at = {key: place for place, key in enumerate(_identities(shown))}
    places = [shown_at.get(key) for key in _identities(found)]
    animals = _from_parts(shown, evidence, roles, places) if roles else []
    if rule:
        sexed = sex_animals(found.boxes[:MOST_SEXED], found.scores[:MOST_SEXED], found.labels[:MOST_SEXED], rule)
        animals = _joined(animals, sexed) if roles else [_with_outline(animal, found) for animal in sexed]

    def among_shown(indices: Iterable[int]) -> tuple[int, ...]:
        return tuple(place for index in indices if (place := places[index]) is not None)

    return [
        replace(animal, parts=among_shown(animal.parts), doubtful_parts=among_shown(animal.doubtful_parts))
        for animal in animals
    ]


def _identities(instances: Instances) -> list[tuple[float, ...]]:
    """What tells an instance from the others, also in another selection from the same outputs."""
    return list(map(tuple, np.c_[instances.class_ids, instances.scores, instances.boxes].tolist()))


def _from_parts(
    shown: Instances, evidence: Evidence, roles: Mapping[str, str], places: Sequence[int | None]
) -> list[Animal]:
    """An animal is listed if either half of it is shown, and is measured on the hidden parts too."""
    found = evidence.found
    kinds = [roles.get(label) for label in found.labels]
    pieces = [
        mask.pieces() if place is None else shown.pieces[place]
        for place, mask in zip(places, found.masks or (), strict=True)
    ]
    animals = animals_from_parts(
        kinds,
        found.scores.tolist(),
        pieces,
        found.width,
        found.height,
        knows_claws="claw" in roles.values(),
        complete=not found.truncated,
        lowest=evidence.lowest,
        threshold=evidence.threshold,
        picture=evidence.picture,
        knows_legs="leg" in roles.values(),
        needs_claws=evidence.needs_claws,
    )
    halves = {i for i, kind in enumerate(kinds) if kind in TRUNK and places[i] is not None}
    return [animal for animal in animals if halves.intersection(animal.parts)]


def _joined(measured: Sequence[Animal], sexed: Sequence[Animal]) -> list[Animal]:
    """Give each animal from parts the sex of the animal's box that it lies in."""
    trunks, boxes = (np.reshape([each.box for each in group], (-1, 4)) for group in (measured, sexed))
    inside = box_intersections(trunks, boxes) >= _TRUNK_INSIDE * box_areas(trunks)[:, None]
    partners = dict(best_matching(inside * box_iou(trunks, boxes))[0])
    animals = []
    for index, animal in enumerate(measured):
        if index not in partners:
            animals.append(replace(animal, sex="undetermined", reason="no animal found"))
        elif len({sexed[other].sex for other in np.flatnonzero(inside[index]).tolist()}) > 1:
            animals.append(replace(animal, sex="undetermined", reason="ambiguous owner"))
        else:
            animals.append(replace(animal, **{name: getattr(sexed[partners[index]], name) for name in SEX_FIELDS}))
    alone = (animal for index, animal in enumerate(sexed) if index not in partners.values())
    animals += [replace(animal, legs=0, doubts=("no abdomen", "no cephalothorax")) for animal in alone]
    return sorted(animals, key=lambda animal: -animal.score)


def _whole_animals(found: Instances) -> list[Animal]:
    """One for each object: of instances whose boxes or masks nearly coincide, the best."""
    animals, labels, boxes = [], found.labels, found.boxes.astype(float)
    taken = np.zeros(len(found), bool)
    for index in suppress(found.boxes, np.zeros_like(found.class_ids), _SAME_BOX, len(found)).tolist():
        if found.masks is not None:
            overlap = box_intersections(boxes[[index]], boxes)[0] > 0
            near = [found.rles[other] for other in np.flatnonzero(taken & overlap)]
            if near and coco_mask.iou([found.rles[index]], near, [0] * len(near)).max() > _SAME_MASK:
                continue
            taken[index] = True
        animal = Animal(box=as_box(boxes[index]), score=float(found.scores[index]), label=labels[index], parts=(index,))
        animals.append(_with_outline(animal, found))
    return animals


def _with_outline(animal: Animal, found: Instances) -> Animal:
    """A whole animal, measured on its one instance if that has a mask."""
    (index,) = animal.parts
    doubts = ("at the edge",) if at_edge(animal.box, found.width, found.height) else ()
    if outline := Part.of(index, found.pieces[index]):
        return replace(animal, doubts=doubts, length=outline.length, area=outline.area)
    return replace(animal, doubts=doubts)
