"""Teaching a model that an animal may show no gonad."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from crayfish_mm.animals.sexing import SexRule
from crayfish_mm.common.images import Pixels
from crayfish_mm.data.transforms.scene import Layer, Scene
from crayfish_mm.registry import TRANSFORMS

Corners = NDArray[np.float64]
"""(2, 2): a box's top left and bottom right x and y, in pixels of the picture that is painted on."""

_REACH = 2.5  # Nothing is painted further than this many times a gonad's size from its box.


@TRANSFORMS.register_module()
class HideGonads:
    """With probability `prob` for each gonad, cover it with the shell beside it and drop its label.

    Where every training animal shows a gonad, a detector learns to report one at the usual place whatever it sees
    there, and glare on a wet shell fools it most: the share `glare` of the covered spots get some. The same share of
    the visible gonads get glare beside them, so that glare alone does not tell whether there is a gonad.

    Does nothing to data without sexes. `labels` names the gonad classes if they have unusual names. List this
    after `Mosaic`, so that it reaches all four pictures.
    """

    def __init__(self, classes: Sequence[str], prob: float, glare: float = 0.0, labels: Sequence[str] = ()) -> None:
        rule = SexRule.for_classes(classes)
        self.prob, self.glare = prob, glare
        self.labels = labels or ((rule.female, rule.male) if rule else ())

    def __call__(self, scene: Scene) -> None:
        for layer in scene.layers:
            self.paint(layer, scene.rng)

    def paint(self, layer: Layer, rng: np.random.Generator) -> None:
        """Give `layer` new pixels and labels. The array that it had is not changed."""
        gonads = [each for each in layer.instances if each.label in self.labels]
        if not gonads:
            return
        hidden = [each for each in gonads if rng.random() < self.prob]
        pixels, visible = layer.pixels.copy(), []
        for gonad in gonads:
            corners = np.reshape(gonad.box, (2, 2)) * layer.plan.scale
            if gonad not in hidden:
                visible.append(_window(corners, 0))
            window = _window(corners, _REACH)
            nearby, corners = pixels[window], corners - (window[1].start, window[0].start)
            if gonad in hidden:
                nearby[:] = _covered(nearby, corners, rng)
            if rng.random() < self.glare:
                if gonad in hidden and rng.random() < 0.75:
                    nearby[:] = _with_glare(nearby, corners, rng.uniform(0, 0.3), rng)
                nearby[:] = _with_glare(nearby, corners, rng.uniform(0.6, 1.3), rng)
        for window in visible:  # A gonad that keeps its label must stay as it was.
            pixels[window] = layer.pixels[window]
        layer.pixels, layer.instances = pixels, [each for each in layer.instances if each not in hidden]


def _window(corners: Corners, margin: float) -> tuple[slice, slice]:
    """The rows and columns of a box that is widened by `margin` times its size."""
    reach = margin * _size(corners)
    left, top = np.floor(corners[0] - reach).clip(min=0).astype(int)
    right, bottom = np.ceil(corners[1] + reach).astype(int)
    return slice(top, bottom), slice(left, right)


def _size(corners: Corners) -> float:
    return max(float((corners[1] - corners[0]).mean()), 1.0)


def _covered(pixels: Pixels, corners: Corners, rng: np.random.Generator) -> Pixels:
    """Fill the box from its surroundings, with a soft edge: by smearing them inwards, or by moving a patch of them."""
    mask = np.zeros(pixels.shape[:2], np.uint8)
    mask[_window(corners, 0)] = 255
    smeared = cv2.inpaint(pixels, mask, 2, cv2.INPAINT_TELEA)
    if rng.random() < 0.6:
        # Smearing leaves a star of streaks, which a model would learn to take for the sign that there is no gonad.
        filling = cv2.GaussianBlur(smeared, (0, 0), rng.uniform(0.05, 0.25) * _size(corners))
    else:
        direction = rng.normal(size=2)
        x, y = (direction / np.abs(direction).max() * (corners[1] - corners[0])).round().astype(int)
        filling = np.roll(smeared, (y, x), (0, 1))
    weight = cv2.GaussianBlur(mask, (5, 5), 0).astype(np.float32) / 255
    return np.asarray(cv2.blendLinear(filling, smeared, weight, 1 - weight))


def _with_glare(pixels: Pixels, corners: Corners, distance: float, rng: np.random.Generator) -> Pixels:
    """A highlight of about the box's size, whose middle is `distance` times that size from the box's.

    It is a ragged oval with a soft or a sharp edge. As on a wet shell, it both brightens the shell's own pattern and
    adds white, and each colour stops at full brightness.
    """
    size = _size(corners)
    middle = complex(*corners.mean(axis=0)) + distance * size * np.exp(2j * np.pi * rng.random())
    rows, columns = np.ogrid[: pixels.shape[0], : pixels.shape[1]]
    turned = (columns + 1j * rows + (0.5 + 0.5j) - middle) * np.exp(1j * rng.uniform(0, np.pi)) / size
    long, short = rng.uniform(0.25, 0.65), rng.uniform(0.2, 0.45)
    ragged = cv2.resize(rng.normal(0, rng.uniform(0, 0.25), (24, 24)), pixels.shape[1::-1], None, 0, 0, cv2.INTER_CUBIC)
    radius = np.hypot(turned.real / long, turned.imag / short) * np.exp(ragged)
    light = np.exp(-(radius ** rng.uniform(2, 6)))[..., None]
    white = rng.uniform(0.15, 1)
    added = white * 180 + (1 - white) * pixels
    return (pixels + rng.uniform(0.6, 1.4) * light * added).clip(max=255).astype(np.uint8)
