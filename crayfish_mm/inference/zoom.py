"""Finding the zoom at which a photograph's animals have the size that the model learnt.

A zoom of 1 fits the whole photograph into the model's input size. That is always tried first, and an ordinary
photograph needs nothing more. Otherwise the sizes of what was found say which way to go; if nothing was found, a
ladder of zooms is tried on the busiest parts of the picture.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from crayfish_mm.animals.parts import TRUNK, part_roles
from crayfish_mm.common.images import Photo, Pixels
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.detection.postprocess import FAINT, Outputs
from crayfish_mm.detection.resize import STRIDE, ResizePlan

LONGEST_INPUT = 8192

_LADDER = (0.5, 2, 4, 8, 16, 32, 0.25)
_MOST_ENLARGED = 2  # Input pixels per pixel of the original, unless the zoom is at most `_ALWAYS_ALLOWED`.
_ALWAYS_ALLOWED = 4
_TOLERANCE = 1.15  # How far beyond the learnt sizes a model still works well.
_WINDOWS = 4
_CORRECTIONS = 4
_CLEARLY_BETTER = 0.05
# Scores, as shares of the way from the model's threshold to 1.
_FAIR, _STRONG = 0.2, 0.5  # of the best animal
_USUAL = 0.35  # of the mean detection, for a card without sizes


@dataclass(frozen=True)
class Look:
    """What the network's raw outputs say about one zoom.

    Attributes:
        quality: The mean over classes of the best score. It compares zooms on one picture.
        score: How sure the model is of any animal. An animal of parts needs both halves of its trunk.
        ratio: The size of what it found, over the usual size in training. None if either is unknown.
        fits: What it found has a size that it learnt. Without sizes in its card, the scores must show that.
        suits: It is fairly sure of an animal that fits, so there is no reason to try another zoom.
    """

    quality: float
    score: float
    ratio: float | None
    fits: bool
    suits: bool

    @classmethod
    def of(cls, views: Sequence[tuple[Outputs, ResizePlan]], card: ModelCard) -> "Look":
        best, passing, measured = np.zeros(len(card.classes)), [], []
        learnt = np.array([card.sizes.get(name, [math.nan] * 3) for name in card.classes])
        for outputs, plan in views:
            rows, class_ids = np.divmod(np.flatnonzero(outputs["scores"] >= min(card.threshold, FAINT)), len(best))
            scores, boxes = outputs["scores"][rows, class_ids], outputs["boxes"][rows]
            np.maximum.at(best, class_ids, scores)
            passing.append(scores[scores >= card.threshold])
            # What the picture's edge cuts looks smaller than it is, but never larger.
            whole = (boxes[:, :2] > 1).all(1) & (boxes[:, 2:] + 1 < (plan.resized_width, plan.resized_height)).all(1)
            ratios = np.hypot(*(boxes[:, 2:] - boxes[:, :2]).T)[:, None] / learnt[class_ids]
            measured.append(ratios[(scores >= card.threshold) & (ratios[:, 1] > np.where(whole, 0, 1))])
        roles = part_roles(card.classes)
        halves = [roles.get(name) in TRUNK for name in card.classes]
        score, ratio = float(best[halves].min() if roles else best.max()), None
        if len(ratios := np.concatenate(measured)):
            over_small, ratio, over_large = np.median(ratios, axis=0).tolist()
            fits = over_small > 1 / _TOLERANCE and over_large < _TOLERANCE
        else:
            scores = np.concatenate(passing)
            fits = bool(card.sizes or (len(scores) and scores.mean() >= _level(card, _USUAL)))
        return cls(float(best.mean()), score, ratio, fits, fits and score >= _level(card, _FAIR))


def _level(card: ModelCard, share: float) -> float:
    return card.threshold + share * (1 - card.threshold)


def zoomed_plan(width: int, height: int, card: ModelCard, zoom: float) -> ResizePlan:
    size = card.img_size if zoom == 1 else min(max(round(card.img_size * zoom / STRIDE), 1) * STRIDE, LONGEST_INPUT)
    return ResizePlan.fit(width, height, size, card.resize)


class ZoomSearch:
    """The search on one photograph. `run` gives the outputs for a padded input, and `card` describes that network."""

    def __init__(self, photo: Photo, run: Callable[[Pixels], Outputs], card: ModelCard) -> None:
        self.photo, self._run, self._card = photo, run, card
        self._looks: dict[float, Look] = {}
        self._overview = zoomed_plan(photo.width, photo.height, card, 1)
        sharp = _MOST_ENLARGED * max(photo.width, photo.height) / card.img_size
        self._most = min(max(sharp, _ALWAYS_ALLOWED), max(LONGEST_INPUT / card.img_size, 1))

    def best(self, first: Look | None = None) -> float | None:
        """The zoom to use, or None if none is clearly better than 1. `first` is the look at 1, if it has been taken."""
        self._looks = {1: first} if first else {}
        self._follow(1)
        for zoom in (each for each in _LADDER if each <= self._most):
            if any(look.suits and look.score > _level(self._card, _STRONG) for look in self._looks.values()):
                break
            self._follow(zoom)
        if not self._card.sizes:
            zoom = max(self._looks, key=lambda each: self._looks[each].quality)
            for finer in (zoom * 2**0.5, zoom / 2**0.5) if self._looks[zoom].score >= self._card.threshold else ():
                self._follow(finer)
        first = self._looks[1]
        least = first.quality + (-_CLEARLY_BETTER if first.ratio and not first.fits else _CLEARLY_BETTER)
        usable = {zoom: look for zoom, look in self._looks.items() if self._usable(look) and look.quality > least}
        if not usable:
            return None
        zoom = max(usable, key=lambda each: usable[each].quality)
        return self._allowed(zoom / (usable[zoom].ratio or 1))

    def _usable(self, look: Look) -> bool:
        return look.suits if self._card.sizes else look.score >= _level(self._card, _FAIR)

    def _follow(self, zoom: float) -> None:
        """Look at `zoom`, and then wherever the sizes that are found point to."""
        for _ in range(_CORRECTIONS):
            zoom = self._allowed(zoom)
            look = self._looks[zoom] = self._looks.get(zoom) or self._look(zoom)
            if look.fits or not look.ratio or look.score < self._card.threshold:
                return
            zoom /= look.ratio

    def _look(self, zoom: float) -> Look:
        views = []
        for view in self._views(zoom):
            views.append(view)
            if (look := Look.of(views, self._card)).ratio and look.score > _level(self._card, _STRONG):
                break
        return look

    def _allowed(self, zoom: float) -> float:
        """Zooms come in steps of a fifth, so that like photographs give inputs of one shape."""
        return float(2 ** (round(4 * math.log2(min(max(zoom, 0.125), self._most))) / 4))

    def _views(self, zoom: float) -> Iterator[tuple[Outputs, ResizePlan]]:
        """The whole picture if that is cheap, and otherwise a few windows of the size that the model trained on."""
        plan, side = zoomed_plan(self.photo.width, self.photo.height, self._card, zoom), self._card.crop_size
        if max(self.photo.pixels.shape) < plan.long_side_needed:  # Enough for the next steps too, to read less often.
            self.photo = self.photo.at_least(3 * plan.long_side_needed)
        if zoom <= 1 or plan.resized_width * plan.resized_height <= _WINDOWS * side**2:
            yield self._run(plan.pad(plan.resize(self.photo.pixels))), plan
            return
        sides = np.minimum((plan.resized_width, plan.resized_height), side)
        share, window = sides / (plan.resized_width, plan.resized_height), ResizePlan(*sides.tolist() * 2)
        for corner in _busiest(self._overview.resize(self.photo.pixels), share):
            (left, top), (right, bottom) = np.multiply([corner, corner + share], self.photo.pixels.shape[1::-1])
            pixels = self.photo.pixels[int(top) : math.ceil(bottom), int(left) : math.ceil(right)]
            yield self._run(window.pad(window.resize(pixels))), window


def _busiest(pixels: Pixels, share: np.ndarray) -> Iterator[np.ndarray]:
    """The top-left corners of the windows with the most contrast. Corners and `share` are shares of the sides."""
    size = np.array(pixels.shape[1::-1])
    width, height = np.maximum(size * share, 1).astype(int).tolist()
    contrast = cv2.absdiff(pixels, cv2.blur(pixels, (width | 1, height | 1))).max(axis=2).astype(np.float32) ** 2
    # Weighing the middle of a window most makes it centre on a lone animal.
    totals = cv2.blur(cv2.blur(contrast, (width // 2 | 1, height // 2 | 1)), (width // 2 | 1, height // 2 | 1))
    for _ in range(_WINDOWS):
        x, y = cv2.minMaxLoc(totals)[3]
        yield np.clip((x, y) / size - share / 2, 0, 1 - share)
        totals[max(y - height, 0) : y + height, max(x - width, 0) : x + width] = -1


class SteadyZoom:
    """A camera's zoom. It is searched for until animals confirm it, and then only after a long time without any."""

    _CONFIRMED_AFTER = 10  # frames that suit the model
    _WAITS = (8, 300)  # Frames from one search to the next, before and after that.

    def __init__(self) -> None:
        self.zoom, self._confirmations, self._waited = 1.0, 0, math.inf

    @cached_property
    def second(self) -> "SteadyZoom":
        """The zoom of a second model on the same camera."""
        return SteadyZoom()

    def should_search(self, look: Look) -> bool:
        """Call once for each frame, with the look at the present zoom."""
        self._confirmations += look.suits
        self._waited = 0 if look.suits else self._waited + 1
        if due := self._waited > self._WAITS[self._confirmations >= self._CONFIRMED_AFTER]:
            self._waited = 0
        return due

    def change_to(self, zoom: float) -> None:
        if zoom != self.zoom:
            self.zoom, self._confirmations = zoom, 0
