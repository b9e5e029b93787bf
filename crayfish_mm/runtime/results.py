"""What a model found in one image."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from crayfish_mm.runtime.absence import Picture
from crayfish_mm.runtime.bodies import Body, find_bodies
from crayfish_mm.runtime.masks import CellMask
from crayfish_mm.runtime.parts import part_roles
from crayfish_mm.runtime.sexing import Animal
from crayfish_mm.runtime.shapes import Piece, Ring, Rle


@dataclass(frozen=True)
class Evidence:
    """What animals are put together from, whichever instances are shown.

    Attributes:
        found: Every part that scores `lowest` or more, and fainter claws.
        threshold: The model's own.
    """

    found: "Result"
    lowest: float = 0
    threshold: float = 0
    picture: Picture | None = None


@dataclass(frozen=True)
class Result:
    """Instances by falling score, in pixels of the upright original.

    Attributes:
        boxes: (n, 4) x1, y1, x2, y2.
        masks: None from a model that finds boxes only.
        animals: Each animal's sex, from a model whose classes are an animal and the two sexes' gonads.
        truncation: Why instances may have been left out, and what to do about it. None if no limit was reached.
    """

    width: int
    height: int
    classes: Sequence[str]
    boxes: NDArray[np.float32]
    scores: NDArray[np.float32]
    class_ids: NDArray[np.int64]
    masks: Sequence[CellMask] | None
    animals: Sequence[Animal] | None = None
    truncation: str | None = None
    evidence: Evidence | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def truncated(self) -> bool:
        """Whether a limit on the number of instances was reached, so that the picture may hold more."""
        return self.truncation is not None

    def select(self, places: NDArray[np.intp]) -> "Result":
        """The same result with only these instances."""
        masks = None if self.masks is None else [self.masks[place] for place in places]
        return replace(
            self, boxes=self.boxes[places], scores=self.scores[places], class_ids=self.class_ids[places], masks=masks
        )

    @property
    def labels(self) -> list[str]:
        return [self.classes[index] for index in self.class_ids]

    @cached_property
    def rles(self) -> list[Rle | None]:
        """Each mask at the original size, as COCO RLE; None where the model has no masks."""
        return [None] * len(self) if self.masks is None else [mask.rle() for mask in self.masks]

    @cached_property
    def pieces(self) -> list[list[Piece]]:
        """Each mask's connected regions, each an outer ring and then its holes."""
        return [[] for _ in self.scores] if self.masks is None else [mask.pieces() for mask in self.masks]

    @property
    def polygons(self) -> list[list[Ring]]:
        """Each mask's (n, 2) rings, holes included: a point is inside when an odd number of them surround it."""
        return [[ring for piece in pieces for ring in piece] for pieces in self.pieces]

    @cached_property
    def bodies(self) -> list[Body] | None:
        """The parts put together as measured animals. None unless the model outlines a cephalothorax and an abdomen.

        An animal is listed if either half of it is among the instances, and is measured on the hidden parts too.
        """
        roles = part_roles(self.classes)
        if not roles or self.masks is None:
            return None
        evidence = self.evidence or Evidence(self)
        found = evidence.found
        shown = {key: place for place, key in enumerate(self._keys())}
        places = [shown.get(key) for key in found._keys()]
        pieces = [
            mask.pieces() if place is None else self.pieces[place]
            for place, mask in zip(places, found.masks or (), strict=True)
        ]
        kinds = [roles.get(label) for label in found.labels]
        bodies = find_bodies(
            kinds,
            found.scores.tolist(),
            pieces,
            self.width,
            self.height,
            knows_claws="claw" in roles.values(),
            complete=not found.truncated,
            lowest=evidence.lowest,
            threshold=evidence.threshold,
            picture=evidence.picture,
        )

        def among_shown(indices: Iterable[int]) -> tuple[int, ...]:
            return tuple(place for index in indices if (place := places[index]) is not None)

        return [
            replace(body, parts=among_shown(body.parts), doubtful_parts=among_shown(body.doubtful_parts))
            for body in bodies
            if among_shown(index for index in body.parts if kinds[index] in ("cephalothorax", "abdomen"))
        ]

    def _keys(self) -> list[tuple[float, ...]]:
        """What tells an instance from the others, also in another result from the same outputs."""
        return list(map(tuple, np.c_[self.class_ids, self.scores, self.boxes].tolist()))

    def rows(self) -> list[tuple[Any, ...]]:
        """Label, score, x1, y1, x2, y2 and the mask's area in pixels (None without masks), rounded for files."""
        areas = [rle and int(coco_mask.area(rle)) for rle in self.rles]
        return [
            (label, round(score, 6), *(round(edge, 2) for edge in box), area)
            for label, score, box, area in zip(
                self.labels, self.scores.tolist(), self.boxes.tolist(), areas, strict=True
            )
        ]

    def to_dict(self) -> dict[str, Any]:
        instances = [
            {"label": label, "score": score, "box": box, "mask": rle}
            for (label, score, *box, _), rle in zip(self.rows(), self.rles, strict=True)
        ]
        animals = {} if self.animals is None else {"animals": [asdict(animal) for animal in self.animals]}
        truncated = {"truncated": True} if self.truncated else {}
        return {"width": self.width, "height": self.height, "instances": instances, **animals, **truncated}
