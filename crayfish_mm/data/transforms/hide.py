"""Teaching a model that an animal may show no gonad."""

from collections.abc import Sequence

import cv2
import numpy as np

from crayfish_mm.data.transforms.scene import Scene
from crayfish_mm.registry import TRANSFORMS
from crayfish_mm.runtime.images import Pixels
from crayfish_mm.runtime.sexing import SexRule


@TRANSFORMS.register_module()
class HideGonads:
    """With probability `prob` for each gonad, cover it with the shell beside it and drop its label.

    Where every training animal shows a gonad, a detector learns to report one at the usual place whatever it sees
    there, and glare on a wet shell fools it most: the share `glare` of the covered spots get some.

    Does nothing to data without sexes. `labels` names the gonad classes if they have unusual names. List this
    after `Mosaic`, so that it reaches all four pictures.
    """

    def __init__(self, classes: Sequence[str], prob: float, glare: float = 0.0, labels: Sequence[str] = ()) -> None:
        rule = SexRule.for_classes(classes)
        self.prob, self.glare = prob, glare
        self.labels = labels or ((rule.female, rule.male) if rule else ())

    def __call__(self, scene: Scene) -> None:
        for layer in scene.layers:
            hidden = [each for each in layer.instances if each.label in self.labels and scene.rng.random() < self.prob]
            for instance in hidden:
                corners = np.reshape(instance.box, (2, 2)) * layer.frame.scale
                layer.pixels = _covered(layer.pixels, corners, scene.rng)
                if scene.rng.random() < self.glare:
                    layer.pixels = _with_glare(layer.pixels, corners, scene.rng)
            layer.instances = [each for each in layer.instances if each not in hidden]


def _covered(pixels: Pixels, corners: np.ndarray, rng: np.random.Generator) -> Pixels:
    """Fill the box from its surroundings, with a soft edge: by smearing them inwards, or by moving a patch of them."""
    mask = np.zeros(pixels.shape[:2], np.uint8)
    start, end = corners.round().astype(int).tolist()
    cv2.rectangle(mask, start, end, (255,), cv2.FILLED)
    smeared = cv2.inpaint(pixels, mask, 2, cv2.INPAINT_TELEA)
    if rng.random() < 0.5:
        return np.asarray(smeared)
    direction = rng.normal(size=2)
    x, y = (direction / np.abs(direction).max() * (corners[1] - corners[0])).round().astype(int)
    weight = cv2.GaussianBlur(mask, (5, 5), 0).astype(np.float32) / 255
    return np.asarray(cv2.blendLinear(np.roll(smeared, (y, x), (0, 1)), smeared, weight, 1 - weight))


def _with_glare(pixels: Pixels, corners: np.ndarray, rng: np.random.Generator) -> Pixels:
    """A soft, oval, white highlight somewhere in the box."""
    side = (corners[1] - corners[0]).mean()
    x, y = corners.mean(axis=0) + rng.uniform(-0.25, 0.25, 2) * side
    rows, columns = np.ogrid[: pixels.shape[0], : pixels.shape[1]]
    turned = ((columns - x) + 1j * (rows - y)) * np.exp(1j * rng.uniform(0, np.pi))
    long, short = rng.uniform(0.15, 0.5, 2) * side
    whiteness = np.minimum(rng.uniform(0.5, 1.4) * np.exp(-((turned.real / long) ** 2) - (turned.imag / short) ** 2), 1)
    return (pixels + (255 - pixels) * whiteness[..., None]).astype(np.uint8)
