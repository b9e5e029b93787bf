"""Overlays: tinted outlines or boxes, tags that keep out of each other's way, and a key to the colours."""

import colorsys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont

from crayfish_mm.common.images import Photo, Pixels
from crayfish_mm.detection.shapes import Piece

type Colour = tuple[int, int, int]

# The first few stand out on a red-brown shell, and from each other for colour-blind readers.
_PALETTE: tuple[Colour, ...] = (
    (0, 190, 255), (255, 214, 0), (255, 80, 200), (40, 230, 140), (160, 130, 255),
    (255, 140, 40), (190, 240, 60), (255, 110, 110), (120, 240, 240), (240, 190, 255),
)  # fmt: skip
_GREY: Colour = (190, 190, 190)
_INK: Colour = (16, 20, 26)
_TINT = 0.3
_SUBPIXEL_BITS = 4
_MANY = 12
_ROOM = 6  # times the largest instance
_LONGEST_TAG = 40


@dataclass(frozen=True)
class Mark:
    """A line through `points`, in pixels of the original, or a dot if there is only one."""

    points: Sequence[tuple[float, float]]
    colour: Colour
    weight: int = 1


def font_path() -> Path:
    """Noto Sans CJK (SIL Open Font Licence): Latin, simplified and traditional Chinese, Japanese and Korean."""
    return Path(str(files("noto_cjk_sans_jp_regular") / "NotoSansCJKjp-Regular.otf"))


def class_colour(index: int) -> Colour:
    if index < len(_PALETTE):
        return _PALETTE[index]
    red, green, blue = colorsys.hsv_to_rgb(index * 0.618 % 1, 0.65, 255)
    return round(red), round(green), round(blue)


def draw_instances(
    photo: Photo,
    labels: Sequence[str],
    boxes: ArrayLike,
    pieces: Sequence[Sequence[Piece]] | None = None,
    scores: Sequence[float] | None = None,
    classes: Sequence[str] = (),
    captions: Sequence[str] | None = None,
    marks: Sequence[Mark] = (),
) -> Pixels:
    """A copy of `photo.pixels` with instances drawn on it.

    In a crowded picture a key names the classes and tags hold only scores. A tag with no free place is left out.

    Args:
        boxes: (n, 4) x1, y1, x2, y2 in pixels of the original, like `pieces`. Drawn for instances without pieces.
        classes: Colours go by position here, and a label that is not listed is grey. By default, the sorted labels.
        captions: Text for each instance's tag, in place of its label and score. An empty one keeps those, and a
            space gives no tag.
        marks: Drawn over the instances and under the tags.
    """
    canvas = np.array(photo.pixels)
    height, width = canvas.shape[:2]
    scale = np.array([width / photo.width, height / photo.height])
    corners = np.asarray(boxes, dtype=float).reshape(-1, 2, 2) * scale
    palette = {name: class_colour(index) for index, name in enumerate(classes or sorted(set(labels)))}
    colours = [palette.get(label, _GREY) for label in labels]
    # On a tray, lines and letters that suit the whole picture would hide the animals.
    extent = min(max(width, height), _ROOM * np.ptp(corners, axis=1).max() if len(labels) > _MANY else np.inf)
    stroke = max(1, round(extent / 480))
    largest_first = np.argsort(-(corners[:, 1] - corners[:, 0]).prod(axis=1), kind="stable").tolist()
    for i in largest_first:
        if pieces is not None and len(pieces[i]):
            _draw_outline(canvas, [[ring * scale for ring in piece] for piece in pieces[i]], colours[i], stroke)
        else:
            start, end = corners[i].round().astype(int).tolist()
            cv2.rectangle(canvas, start, end, colours[i], stroke + 1, cv2.LINE_AA)
    for mark in marks:
        _draw_mark(canvas, mark, scale, stroke)

    tags = _Tags(Image.fromarray(canvas), max(11, round(extent / 54)))
    crowded = len(labels) > _MANY
    if crowded:
        counts = Counter(labels)
        for name in [*(name for name in palette if name in counts), *sorted(counts.keys() - palette.keys())]:
            tags.add_to_key(f"{name} × {counts[name]}", palette.get(name, _GREY))
    for i in sorted(largest_first, key=lambda i: not (captions and captions[i])):
        words = ["" if crowded else labels[i], "" if scores is None else f"{scores[i]:.2f}"]
        if text := ((captions[i] if captions else "") or " ".join(words)).strip():
            outline = pieces[i][0][0] * scale if pieces is not None and len(pieces[i]) else corners[i, :1]
            tags.add(text, colours[i], outline)
    return np.array(tags.image)


def _draw_outline(canvas: Pixels, pieces: Sequence[Piece], colour: Colour, stroke: int) -> None:
    """Work inside the instance's box only, so that many small parts cost no more than one large one."""
    points = np.concatenate([piece[0] for piece in pieces])
    left, top = np.maximum(points.min(axis=0) - stroke - 1, 0).astype(int)
    right, bottom = np.maximum(points.max(axis=0) + stroke + 2, 0).astype(int)
    window = canvas[top:bottom, left:right]
    if not window.size:
        return
    origin = (left + 0.5, top + 0.5)  # OpenCV puts whole numbers at pixel centres.
    fixed = [[((ring - origin) * 2**_SUBPIXEL_BITS).round().astype(np.int32) for ring in piece] for piece in pieces]
    filled = window.copy()
    for rings in fixed:
        cv2.fillPoly(filled, rings, colour, cv2.LINE_8, _SUBPIXEL_BITS)
    tinted = cv2.addWeighted(filled, _TINT, window, 1 - _TINT, 0)
    for rings in fixed:
        cv2.polylines(tinted, rings, True, colour, stroke, cv2.LINE_AA, _SUBPIXEL_BITS)
    window[:] = tinted


def _draw_mark(canvas: Pixels, mark: Mark, scale: NDArray[np.floating], stroke: int) -> None:
    """Draw a line or a dot with a dark rim, so that it shows on any shell or belt."""
    points = ((np.array([*mark.points, mark.points[-1]]) * scale - 0.5) * 2**_SUBPIXEL_BITS).round().astype(np.int32)
    for colour, width in ((_INK, (mark.weight + 2) * stroke), (mark.colour, mark.weight * stroke)):
        cv2.polylines(canvas, [points], False, colour, width, cv2.LINE_AA, _SUBPIXEL_BITS)


@lru_cache(maxsize=8)
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_path(), size, layout_engine=ImageFont.Layout.BASIC)


class _Tags:
    """Writes tags on an image, remembering where they are."""

    def __init__(self, image: Image.Image, size: int) -> None:
        self.image = image
        self._draw = ImageDraw.Draw(image)
        self._font, self._height, self._pad = _font(size), round(size * 1.35), max(2, size // 4)
        self._taken: NDArray[np.floating] = np.zeros((0, 4))
        self._key_end = (self._pad, self._pad)

    def add_to_key(self, text: str, colour: Colour) -> None:
        """The key runs along the top, and wraps."""
        text, width = self._fit(text)
        x, y = self._key_end
        if x > self._pad and x + width > self.image.width:
            x, y = self._pad, y + self._height + self._pad
        self._write(text, colour, x, y, width)
        self._key_end = (x + width + self._pad, y)

    def add(self, text: str, colour: Colour, outline: NDArray[np.floating]) -> None:
        """Take the first free place that touches the outline: above, below, left or right of it."""
        text, width = self._fit(text)
        height = self._height
        (left, top), (right, bottom) = outline[outline.argmin(axis=0)], outline[outline.argmax(axis=0)]
        shift = width / 2 if len(outline) > 1 else 0
        above, below = top - (shift, height), bottom - (shift, 0)
        for place in (above, below, left - (width, height / 2), right - (0, height / 2)):
            x, y = np.maximum(np.minimum(place, (self.image.width - width, self.image.height - height)), 0).round()
            x1, y1, x2, y2 = self._taken.T
            if not ((x < x2) & (x + width > x1) & (y < y2) & (y + height > y1)).any():
                self._write(text, colour, int(x), int(y), width)
                return

    def _fit(self, text: str) -> tuple[str, int]:
        text = " ".join(text.split())
        text = text if len(text) <= _LONGEST_TAG else text[: _LONGEST_TAG - 1] + "…"
        return text, round(self._font.getlength(text)) + 2 * self._pad

    def _write(self, text: str, colour: Colour, x: int, y: int, width: int) -> None:
        self._draw.rounded_rectangle((x, y, x + width - 1, y + self._height - 1), self._pad, colour)
        self._draw.text((x + self._pad, y + self._height * 0.78), text, _INK, self._font, anchor="ls")
        self._taken = np.vstack([self._taken, (x, y, x + width, y + self._height)])
