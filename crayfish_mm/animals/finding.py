"""From one picture's instances to its animals, for each kind of model.

A model may outline parts, find whole animals, find gonads, or do several of these.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import shapely
from pycocotools import mask as coco_mask

from crayfish_mm.animals.absence import NetworkInput
from crayfish_mm.animals.anatomy import Anatomy, as_shape, fused, join_by_contact
from crayfish_mm.animals.measuring import animals_from_parts
from crayfish_mm.animals.midline import midline
from crayfish_mm.animals.parts import TRUNK, Part, part_roles
from crayfish_mm.animals.record import Animal, as_points
from crayfish_mm.animals.sexing import SexRule, sex_animals, with_sex_of
from crayfish_mm.detection.boxes import as_box, at_edge, best_matching, box_areas, box_intersections, box_iou, suppress
from crayfish_mm.detection.instances import Instances
from crayfish_mm.detection.shapes import Piece

MOST_SEXED = 3000
"""Sexing compares every box with every other, so it looks at no more than this many."""

_SAME_BOX, _SAME_MASK = 0.8, 0.5  # IoU. Neighbours' boxes may overlap a lot, but their masks hardly do.
_UNMEASURED = Animal(box=(0, 0, 0, 0), score=0.0, legs=0, doubts=("no abdomen", "no cephalothorax"))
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


def find_animals(shown: Instances, evidence: Evidence, anatomy: Anatomy | None) -> list[Animal]:
    """The animals, in pixels and best score first. Their `parts` are places in `shown`.

    `anatomy` is None for a crayfish's parts.
    """
    found, rule = evidence.found, evidence.sex_rule
    if anatomy and not rule:
        return _from_contact(shown, anatomy) if anatomy.trunk else _whole_animals(shown)
    shown_at = {key: place for place, key in enumerate(_identities(shown))}
    places = [shown_at.get(key) for key in _identities(found)]
    roles = {} if anatomy else part_roles(shown.classes)
    animals = _from_parts(shown, evidence, roles, places) if roles else []
    if rule and rule.animal in roles:
        animals = _sexed_by_trunk(animals, found, rule)
    elif rule:
        sexed = sex_animals(found.boxes[:MOST_SEXED], found.scores[:MOST_SEXED], found.labels[:MOST_SEXED], rule)
        if roles:
            animals = with_sexes(animals, sexed, _UNMEASURED)
        else:
            animals = [_with_outline(animal, found.pieces[animal.parts[0]], found) for animal in sexed]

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


def _sexed_by_trunk(animals: Sequence[Animal], found: Instances, rule: SexRule) -> list[Animal]:
    """For a model with parts and gonads but no class of whole animals: each trunk's box stands for its animal."""
    gonads = found.select(np.flatnonzero(np.isin(found.labels, [rule.female, rule.male]))[:MOST_SEXED])
    boxes = np.concatenate([np.reshape([animal.box for animal in animals], (-1, 4)), gonads.boxes])
    labels = [rule.animal] * len(animals) + gonads.labels
    sexed = sex_animals(boxes, np.r_[np.ones(len(animals)), gonads.scores], labels, replace(rule, duplicate_iou=1))
    answers = {each.parts[0]: each for each in sexed}
    return [with_sex_of(animal, answers.get(index)) for index, animal in enumerate(animals)]


def with_sexes(measured: Sequence[Animal], sexed: Sequence[Animal], blank: Animal) -> list[Animal]:
    """Give each measured animal the sex of the animal's box that it lies in. A box without one fills in `blank`."""
    trunks, boxes = (np.reshape([each.box for each in group], (-1, 4)) for group in (measured, sexed))
    inside = box_intersections(trunks, boxes) >= _TRUNK_INSIDE * box_areas(trunks)[:, None]
    partners = dict(best_matching(inside * box_iou(trunks, boxes))[0])
    animals = []
    for index, animal in enumerate(measured):
        if index not in partners:
            animals.append(with_sex_of(animal, None))
        elif len({sexed[other].sex for other in np.flatnonzero(inside[index]).tolist()}) > 1:
            animals.append(replace(animal, sex="undetermined", reason="ambiguous owner"))
        else:
            animals.append(with_sex_of(animal, sexed[partners[index]]))
    alone = (animal for index, animal in enumerate(sexed) if index not in partners.values())
    animals += [with_sex_of(replace(blank, box=each.box, score=each.score, parts=each.parts), each) for each in alone]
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
        animals.append(_with_outline(animal, found.pieces[index], found))
    return animals


def _from_contact(found: Instances, anatomy: Anatomy) -> list[Animal]:
    labels, shapes = found.labels, [as_shape(pieces) for pieces in found.pieces]
    animals = []
    for own in join_by_contact(labels, shapes, anatomy):
        trunk = [index for index in own if labels[index] in anatomy.trunk]
        areas = {name: sum(shapes[i].area for i in own if labels[i] == name) for name in anatomy.trunk + anatomy.limbs}
        animal = Animal(
            box=as_box(shapely.total_bounds([shapes[index] for index in trunk])),
            score=float(found.scores[trunk].min()),
            parts=tuple(own),
            doubts=tuple(f"no {name}" for name in anatomy.trunk if not areas[name]),
            part_areas=areas,
        )
        if not animal.doubts:  # The length of half an animal would pass for that of a small one.
            animal = _with_outline(animal, fused([shapes[index] for index in trunk]), found)
        animals.append(replace(animal, area=shapely.union_all([shapes[index] for index in own]).area))
    return sorted(animals, key=lambda animal: -animal.score)


def _with_outline(animal: Animal, pieces: Sequence[Piece], picture: Instances) -> Animal:
    """A whole animal, measured if it has an outline."""
    doubts = ("at the edge",) if at_edge(animal.box, picture.width, picture.height) else ()
    if not (part := Part.of(0, pieces)):
        return replace(animal, doubts=doubts)
    line = midline(part)
    corners = (np.ascontiguousarray(ring)[:, None].view(np.float32) for ring in part.rings)
    rings = (cv2.approxPolyDP(ring, part.length / 300, True)[:, 0].tolist() for ring in corners)
    return replace(
        animal,
        doubts=doubts + (("partly hidden",) if line.broken else ()),
        length=line.length,
        width=line.width,
        area=part.area,
        body_area=line.body_area,
        midline=as_points(line.points),
        outline=tuple(tuple(map(tuple, ring)) for ring in rings),
    )
