"""Pictures with more than 8 bits a value: reading all of their bits, and finding the value that stands for white."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

_TAG = ExifTags.Base
_WHITES = (1, *(2**bits - 1 for bits in range(8, 33, 2)))
_NEARLY_BLACK = 1 / 16  # of white
_HOT_PIXELS = 1e-4  # of all pixels
_OVERSHOOT = 1.25  # Resizing and sharpening leave floating-point values somewhat above white.
_SEPARATE_PLANES, _WHITE_IS_ZERO, _RGB = 2, 0, 2
_KINDS = {1: "u", 2: "i", 3: "f"}  # TIFF's SampleFormat, as NumPy names it
_OPENCV_TYPES = ("u16", "i16", "i32", "f32", "f64")


def to_8_bits(values: NDArray[Any]) -> Image.Image:
    """From (height, width) grey, or (height, width, 3 or 4) RGB or RGBA, of any numeric type."""
    parts = [values[..., :3], values[..., 3:]] if values.shape[2:] == (4,) else [values]
    scaled = []
    for part in parts:
        levels = part.astype(np.float32)
        levels *= 255 / white_level(part)
        scaled.append(np.nan_to_num(levels, copy=False).round(out=levels).clip(0, 255, out=levels).astype(np.uint8))
    return Image.fromarray(np.concatenate(scaled, -1))


def white_level(values: NDArray[Any]) -> float:
    """The top of the smallest usual range that holds the values: 0 to 1, or 8, 10, 12, 14, 16 or more bits.

    A camera with 12 bits writes 0 to 4095 into a 16-bit file, and the file does not say so. Taking the range, and not
    the brightest value itself, keeps one camera's pictures on one scale.
    """
    brightest = values.max(-1) if values.ndim == 3 else values
    counted = np.isfinite(brightest)
    top = float(brightest.max(initial=0, where=counted))
    # A few hot pixels far above all the others do not choose the range.
    bright = counted & (brightest > top * _NEARLY_BLACK)
    if np.count_nonzero(bright) <= max(_HOT_PIXELS * bright.size, 1):
        top = float(brightest.max(initial=0, where=counted & ~bright)) or top
    if values.dtype.kind != "f":
        return next(white for white in _WHITES if top <= white)
    white = next((white for white in _WHITES if top <= white * _OVERSHOOT), top)
    # Floating-point values may be in any unit. Where no usual range fits them, the brightest one is white.
    return top if top > white or 0 < top <= white * _NEARLY_BLACK else white


def grey_to_8_bits(image: Image.Image) -> Image.Image:
    """For Pillow's modes I, I;16 and F, which its own conversion clips to white."""
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    if tags and image.mode == "I" and _value_type(tags) == "u32":  # Pillow takes them for signed.
        values = values.view(np.uint32)
    return _as_shown(to_8_bits(values), tags)


def has_16_bit_colour(image: Image.Image) -> bool:
    """Whether Pillow would keep only the upper 8 bits of each value. Of a decoded image, the others are gone."""
    if image.mode not in ("RGB", "RGBA") or not (tiles := getattr(image, "tile", None)):
        return False
    tags = getattr(image, "tag_v2", None)
    return _value_type(tags) == "u16" if tags else image.format == "PNG" and ";16" in tiles[0].args


def decode_png(content: bytes) -> Image.Image:
    return to_8_bits(_opencv_values(content))


def decode_tiff(content: bytes, tags: Mapping[int, Any]) -> tuple[Image.Image, bool]:
    """The first page, and whether the decoder has turned it upright."""
    kind, channels = _value_type(tags), tags.get(_TAG.SamplesPerPixel, 1)
    in_planes = channels > 1 and tags.get(_TAG.PlanarConfiguration) == _SEPARATE_PLANES
    usual = channels == 1 or (channels in (3, 4) and tags.get(_TAG.PhotometricInterpretation) == _RGB)
    if not usual or kind not in (("u16",) if in_planes else _OPENCV_TYPES):
        raise ValueError(
            f"this kind of TIFF cannot be read ({channels} channels of {kind[1:]}-bit values); "
            "save it uncompressed, as grey or RGB with 8 or 16 bits"
        )
    values = _planar_values(content, channels) if in_planes else _opencv_values(content)
    return _as_shown(to_8_bits(values), tags), not in_planes


def _value_type(tags: Mapping[int, Any]) -> str:
    kind, bits = (np.ravel(tags.get(tag, 1))[0] for tag in (_TAG.SampleFormat, _TAG.BitsPerSample))
    return f"{_KINDS.get(kind, '?')}{bits}"


def _as_shown(image: Image.Image, tags: Mapping[int, Any]) -> Image.Image:
    inverted = tags.get(_TAG.PhotometricInterpretation) == _WHITE_IS_ZERO
    return Image.fromarray(~np.asarray(image)) if inverted else image


def _opencv_values(content: bytes) -> NDArray[Any]:
    values = None
    with suppress(cv2.error):
        values = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("its pixels are damaged, or compressed in an unknown way")
    return values if values.ndim == 2 else values[..., [2, 1, 0, 3][: values.shape[2]]]


def _planar_values(content: bytes, channels: int) -> NDArray[Any]:
    """Where each colour is stored apart, OpenCV and Pillow both mix them up. FFmpeg does not."""
    import av

    try:
        (frame,) = av.VideoCodecContext.create("tiff", "r").decode(av.Packet(content))
    except av.FFmpegError as error:
        raise ValueError("its separate colour planes cannot be decoded; save it with interleaved colours") from error
    return frame.to_ndarray(format="rgb48le" if channels == 3 else "rgba64le")
