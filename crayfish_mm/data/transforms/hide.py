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

_PATCHES_TRIED = 4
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
            if rng.random() < self.glare / 2:
                nearby[:] = _with_lit_ridges(nearby, corners, rng)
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
    """Fill the box from its surroundings, with a soft edge: by smearing them inwards, or with a patch of them."""
    mask = np.zeros(pixels.shape[:2], np.uint8)
    mask[_window(corners, 0)] = 255
    smeared = np.asarray(cv2.inpaint(pixels, mask, 2, cv2.INPAINT_TELEA), np.uint8)
    if rng.random() < 0.4:
        # Smearing leaves a star of streaks, which a model would learn to take for the sign that there is no gonad.
        filling = cv2.GaussianBlur(smeared, (0, 0), rng.uniform(0.05, 0.25) * _size(corners))
    else:
        # Of several patches, the one that is most like the box's rim in colour is probably shell, not background.
        patches = (_moved(smeared, corners, rng) for _ in range(_PATCHES_TRIED))
        rim = np.array(cv2.mean(smeared, mask))
        filling = min(patches, key=lambda patch: float(np.abs(cv2.mean(patch, mask) - rim).sum()))
    weight = cv2.GaussianBlur(mask, (5, 5), 0).astype(np.float32) / 255
    return np.asarray(cv2.blendLinear(filling, smeared, weight, 1 - weight))


def _moved(pixels: Pixels, corners: Corners, rng: np.random.Generator) -> Pixels:
    """The picture, shifted and turned at random so that a place beside the box comes to lie in it."""
    direction = rng.normal(size=2)
    shift = direction / np.abs(direction).max() * (corners[1] - corners[0]) * rng.uniform(0.8, 1.8)
    to_source = np.array(cv2.getRotationMatrix2D(corners.mean(axis=0).tolist(), rng.uniform(0, 360), 1), float)
    to_source[:, 2] += shift
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(pixels, to_source, pixels.shape[1::-1], None, flags, cv2.BORDER_REFLECT))


def _with_lit_ridges(pixels: Pixels, corners: Corners, rng: np.random.Generator) -> Pixels:
    """Glare along the shell's own ridges around the box: whatever is lighter than its surroundings turns white."""
    size, grey = _size(corners), pixels.mean(axis=2, dtype=np.float32)
    ridges = (grey - cv2.GaussianBlur(grey, (0, 0), rng.uniform(0.15, 0.4) * size)).clip(min=0)
    light = rng.uniform(1, 4) * ridges * np.exp(-((np.abs(_offsets(pixels, corners)) / rng.uniform(1, 2)) ** 4))
    return (pixels + light[..., None]).clip(max=255).astype(np.uint8)


def _offsets(pixels: Pixels, corners: Corners) -> NDArray[np.complexfloating]:
    """Each pixel's place as x + yj from the box's middle, in sizes of the box."""
    rows, columns = np.ogrid[: pixels.shape[0], : pixels.shape[1]]
    return (columns + 1j * rows + (0.5 + 0.5j) - complex(*corners.mean(axis=0))) / _size(corners)


def _with_glare(pixels: Pixels, corners: Corners, distance: float, rng: np.random.Generator) -> Pixels:
    """A highlight of about the box's size, whose middle is `distance` times that size from the box's.

    It is a ragged oval with a soft or a sharp edge. As on a wet shell, it both brightens the shell's own pattern and
    adds white, and each colour stops at full brightness.
    """
    middle = distance * np.exp(2j * np.pi * rng.random())
    turned = (_offsets(pixels, corners) - middle) * np.exp(1j * rng.uniform(0, np.pi))
    long, short = rng.uniform(0.25, 0.65), rng.uniform(0.2, 0.45)
    ragged = cv2.resize(rng.normal(0, rng.uniform(0, 0.25), (24, 24)), pixels.shape[1::-1], None, 0, 0, cv2.INTER_CUBIC)
    radius = np.hypot(turned.real / long, turned.imag / short) * np.exp(ragged)
    light = np.exp(-(radius ** rng.uniform(2, 6)))[..., None]
    white = rng.uniform(0.15, 1)
    added = white * 180 + (1 - white) * pixels
    return (pixels + rng.uniform(0.6, 1.4) * light * added).clip(max=255).astype(np.uint8)
