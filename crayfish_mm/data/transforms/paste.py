"""Filling a scene's empty background with whole animals from other pictures (after Ghiasi et al., 2021)."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from crayfish_mm.data.records import Instance
from crayfish_mm.data.transforms.scene import Layer, Matrix, Scene, turn
from crayfish_mm.detection.shapes import Ring
from crayfish_mm.registry import TRANSFORMS

_TRIES = 12
_SPACING = 3  # pixels between the points of an animal that are tested for lying over a label


@TRANSFORMS.register_module()
class PasteAnimals:
    """Paste up to `count` animals, each turned, mirrored and scaled by 1 +- `scale`, where they cover no label.

    An animal is a group of outlines that touch, so parts stay together. It brings `margin` pixels of its own
    background, which fade out: a cut along the outline would give the mask away.

    List this after the transforms that move the scene.
    """

    def __init__(self, count: int = 4, scale: float = 0.3, margin: int = 6) -> None:
        if not 0 <= scale < 1 or margin < 1:
            raise ValueError("scale must be at least 0 and under 1, and margin 1 or more")
        self.count, self.scale, self.margin = count, scale, margin
        self._groups: dict[Instance, NDArray[np.int32]] = {}  # of each picture, by its first instance

    def __call__(self, scene: Scene) -> None:
        taken = np.zeros((scene.size, scene.size), np.uint8)
        for layer in scene.layers:
            _fill(taken, _outlines(layer, layer.matrix), 1)
        for _ in range(self.count):
            animal = self._cut_out(scene.another(), scene.rng)
            if animal and (placed := self._placed(animal, taken, scene)):
                scene.layers.append(placed)
                _fill(taken, _outlines(placed, placed.matrix), 1)

    def _cut_out(self, layer: Layer, rng: np.random.Generator) -> Layer | None:
        """One group at random, unless the picture's edge cuts it or it has labels that are not single outlines."""
        if not layer.instances:
            return None
        if (groups := self._groups.get(layer.instances[0])) is None:
            groups = _groups(layer, self.margin)
            if not layer.cropped:
                self._groups[layer.instances[0]] = groups
        members = list(compress(layer.instances, groups == groups[rng.integers(len(groups))]))
        corners = np.reshape([each.box for each in members], (-1, 2)) * layer.plan.scale
        cut = corners.min() < 1 or (corners + 1 > layer.pixels.shape[1::-1]).any()
        if cut or any(each.crowd or not each.outlined for each in members):
            return None
        animal, opacity = replace(layer, instances=members), np.zeros(layer.pixels.shape[:2], np.uint8)
        _fill(opacity, _outlines(animal, np.eye(3)), (self.margin + 1) // 2)
        return replace(animal, opacity=np.asarray(cv2.blur(opacity, (self.margin | 1,) * 2)))

    def _placed(self, animal: Layer, taken: NDArray[np.uint8], scene: Scene) -> Layer | None:
        """The first of a few random places where the animal is wholly on the canvas and over nothing `taken`."""
        outline = np.concatenate(_outlines(animal, np.eye(3))).T
        body = np.stack(np.nonzero(cast(NDArray[np.uint8], animal.opacity)[::_SPACING, ::_SPACING])[::-1]) * _SPACING
        points = np.ascontiguousarray(np.hstack([outline, body + 0.5]))
        for degrees, scale, mirror, *where in scene.rng.uniform(-1, 1, (_TRIES, 5)):
            matrix, sign = np.eye(3), np.copysign(1, mirror) if scene.may_mirror else 1
            matrix[:2, :2] = turn(scene.most_turn(180) * degrees) * (sign, 1) * (1 + scale * self.scale)
            moved = matrix[:2, :2] @ points
            low, high = moved.min(1), moved.max(1)
            room = len(taken) - 1 - (high - low)
            matrix[:2, 2] = np.abs(where) * room - low
            if room.min() > 0 and not taken[tuple((moved + matrix[:2, 2:]).astype(int)[::-1])].any():
                return replace(animal, matrix=matrix)
        return None


def _groups(layer: Layer, margin: int) -> NDArray[np.int32]:
    """A number for each instance, the same for those that touch when widened by `margin`."""
    near = np.zeros(layer.pixels.shape[:2], np.uint8)
    _fill(near, _outlines(layer, np.eye(3)), margin)
    count, regions = cv2.connectedComponents(near)
    merged, firsts = np.arange(count, dtype=np.int32), []
    for instance in layer.instances:
        starts = np.array([piece[0][0] for piece in instance.pieces]) * layer.plan.scale
        x, y = np.clip(starts, 0, np.subtract(near.shape[::-1], 1)).astype(int).T
        firsts.append(regions[y[0], x[0]])
        merged[np.isin(merged, merged[regions[y, x]])] = merged[firsts[-1]]  # An instance joins its pieces' regions.
    return merged[firsts]


def _outlines(layer: Layer, matrix: Matrix) -> list[Ring]:
    linear, offset = layer.label_map(matrix)
    return [piece[0] @ linear + offset for instance in layer.instances for piece in instance.pieces]


def _fill(canvas: NDArray[np.uint8], rings: Iterable[Ring], margin: int) -> None:
    for ring in rings:  # One at a time, or overlaps would cancel.
        corners = [ring.astype(np.int32)]
        cv2.fillPoly(canvas, corners, (255,))
        cv2.polylines(canvas, corners, True, (255,), 2 * margin)
