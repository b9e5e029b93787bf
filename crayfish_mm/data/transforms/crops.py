"""Cutting a window out of a picture that is larger than the canvas, so that a tray need not be shrunk to fit."""

from dataclasses import replace

import numpy as np

from crayfish_mm.data import geometry
from crayfish_mm.data.records import Instance
from crayfish_mm.data.transforms.scene import Layer
from crayfish_mm.detection.resize import ResizePlan

_ANYWHERE = 0.15  # The share of the windows that need not hold a label, so that the bare tray is learnt too.


def random_crop(layer: Layer, size: int, rng: np.random.Generator) -> Layer:
    """At most `size` pixels of each side, usually around one of the labels, as if that were the whole photograph."""
    whole, scale = np.array(layer.pixels.shape[1::-1]), np.array(layer.plan.scale)
    sides = np.minimum(whole, size)
    boxes = np.reshape([each.box for each in layer.instances], (-1, 2, 2))
    corner = rng.random(2) * (whole - sides)
    if len(boxes) and rng.random() >= _ANYWHERE:
        corner = boxes[rng.integers(len(boxes))].mean(0) * scale - sides * rng.uniform(0.25, 0.75, 2)
    (left, top), (width, height) = corner.clip(0, whole - sides).astype(int).tolist(), sides.tolist()

    # The window is its own original, so its labels are in its own pixels.
    boxes = boxes * scale - (left, top)
    touched = (boxes[:, 1] > 0).all(1) & (boxes[:, 0] < sides).all(1)
    inside = (boxes[:, 0] >= 0).all(1) & (boxes[:, 1] <= sides).all(1)
    instances: list[Instance] = []
    for index in np.flatnonzero(touched).tolist():
        pieces = geometry.moved(layer.instances[index].pieces, lambda ring: ring * scale - (left, top))
        if pieces := pieces if inside[index] else geometry.clipped(pieces, width, height):
            instances.append(replace(layer.instances[index], pieces=pieces, box=geometry.bounds(pieces)))
    pixels = np.array(layer.pixels[top : top + height, left : left + width])
    return Layer(pixels, ResizePlan(width, height, width, height), instances, layer.matrix, cropped=True)
