"""From a model's result to the shapes of a pre-label: named, grouped by animal, sharpened, and easy to edit."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from crayfish_mm.animals.parts import TRUNK, role_of
from crayfish_mm.data import geometry
from crayfish_mm.data.records import Instance
from crayfish_mm.inference.results import Result
from crayfish_mm.labelling.sam import Prompt, Sam

_SEAM = 1 / 200  # Parts that lie closer than this share of the image's long side join into one outline.
_SAME_OBJECT = 0.8  # IoU


def whole_animals(result: Result, label: str) -> list[Instance]:
    """One outline around all the parts of each animal."""
    instances = []
    for animal in result.animals:
        pieces = [piece for index in animal.parts for piece in result.pieces[index]]
        if pieces := geometry.united(pieces, _SEAM * max(result.width, result.height)):
            instances.append(Instance(label, geometry.bounds(pieces), pieces, score=animal.score))
    return instances


def sharpened(instances: Sequence[Instance], image: Path, size: tuple[int, int], sam: Sam) -> list[Instance]:
    """With SAM's outline wherever it agrees with the model's about what the object is.

    SAM has exact edges, but does not know where one body part ends and the next begins. So the two halves of
    the trunk keep the model's outlines.
    """
    outlined = [each for each in instances if each.outlined and role_of(str(each.label)) not in TRUNK]
    if not outlined:
        return list(instances)
    window, answers = sam.answer(image, size, [Prompt(each.box) for each in outlined])
    better = {}
    for each, logits in zip(outlined, answers, strict=True):
        ours, theirs = window.cells_of(each.pieces), logits > 0
        if np.count_nonzero(ours & theirs) > _SAME_OBJECT * np.count_nonzero(ours | theirs):
            pieces = window.pieces_of(logits)
            better[each] = replace(each, pieces=pieces, box=geometry.bounds(pieces))
    return [better.get(each, each) for each in instances]
