"""Transforms that move pictures and their outlines together. Each edits a `Scene` in place."""

import numpy as np

from crayfish_mm.data.transforms.scene import Scene, shift, turn
from crayfish_mm.registry import TRANSFORMS


@TRANSFORMS.register_module()
class Mosaic:
    """Four pictures meet at a random point. Off for the last share `off_last` of the epochs, to end on whole scenes."""

    def __init__(self, prob: float = 1.0, off_last: float = 0.05) -> None:
        self.prob, self.off_last = prob, off_last

    def __call__(self, scene: Scene) -> None:
        if scene.epoch >= round(scene.epochs * (1 - self.off_last)) or scene.rng.random() >= self.prob:
            return
        x, y = scene.rng.uniform(0, scene.size, 2)
        scene.layers = [scene.layers[0], *(scene.another() for _ in range(3))]
        for layer, corner in zip(scene.layers, scene.rng.permutation(4), strict=True):
            height, width = layer.pixels.shape[:2]
            layer.matrix = shift(x - width * (corner % 2), y - height * (corner // 2))


@TRANSFORMS.register_module()
class RandomAffine:
    """Scale by 1 +- `scale`, turn by up to `degrees` either way, and shift by up to `translate` of the side.

    A turned box says little about its object's new box, so scenes with labels that are only boxes turn by the nearest
    quarter turn. So does the share `squared` of the others: animals are often laid square to the frame, and free turns
    alone would seldom show their long, flat boxes.
    """

    def __init__(self, scale: float = 0.5, degrees: float = 0.0, translate: float = 0.1, squared: float = 0.0) -> None:
        if not 0 <= scale < 1:
            raise ValueError("scale must be at least 0 and under 1")
        self.scale, self.degrees, self.translate, self.squared = scale, degrees, translate, squared

    def __call__(self, scene: Scene) -> None:
        most = (self.scale, scene.most_turn(self.degrees), self.translate, self.translate)
        scale, degrees, x, y = scene.rng.uniform(-1, 1, 4) * most
        outlined = all(instance.outlined for layer in scene.layers for instance in layer.instances)
        if not outlined or (self.squared and scene.rng.random() < self.squared):
            degrees = 90 * round(degrees / 90)
        scene.move((1 + scale) * turn(degrees), (x * scene.size, y * scene.size))


@TRANSFORMS.register_module()
class RandomFlip:
    """Mirror the picture. The arguments are the probabilities for each direction."""

    def __init__(self, horizontal: float = 0.5, vertical: float = 0.0) -> None:
        self.probs = (horizontal, vertical)

    def __call__(self, scene: Scene) -> None:
        flips = (scene.rng.random(2) < self.probs) & (True, not scene.upright)
        scene.move(np.diag(np.where(flips, -1.0, 1.0)))
