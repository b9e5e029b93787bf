"""The one image decoder, for training, evaluation and prediction."""

import io
import os
import struct
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pi_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from crayfish_mm.common.bit_depth import decode_png, decode_tiff, grey_to_8_bits, has_16_bit_colour
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import replacing

type Pixels = NDArray[np.uint8]
"""(height, width, 3) RGB."""

type ImageSource = Path | bytes

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp", ".heic", ".heif"}
)
MAX_PIXELS = 250_000_000  # The largest phone sensors have 200 million.
MAX_FILE_BYTES = 512 * 2**20
DECODER_VERSION = 2
"""Raise this whenever some file decodes to other pixels than before, so that cached ones are not used."""

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "HEIF")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_UNDONE_BY = {6: 8, 8: 6}  # Each of the other turns undoes itself.
_TOO_MANY = f"more than the limit of {MAX_PIXELS:,} pixels"
_NOT_DATA = ("__MACOSX", "@eaDir", "x-anylabeling-exif-backup")

pi_heif.register_heif_opener()
# Pillow's own limit is below a phone's. It warns past the limit and raises past twice that; `open_image` refuses both.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclass(frozen=True)
class Photo:
    """An upright picture. `pixels` may be a reduction; `width` and `height` are those of the upright original."""

    pixels: Pixels
    width: int
    height: int
    source: ImageSource | None = None

    def at_least(self, long_side: int) -> "Photo":
        """With at least so many pixels, or else all that there are. If they are too few, `source` is read again."""
        if self.source is None or max(self.pixels.shape[:2]) >= min(long_side, max(self.width, self.height)):
            return self
        return replace(read_image(self.source, long_side), source=self.source)


class ImageError(CrayfishError):
    """An image that cannot be decoded. `reason` is the message without the file's name."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


def read_image(source: ImageSource, long_side: int | None = None) -> Photo:
    """Decode and turn upright. With `long_side`, a JPEG is decoded at the smallest size that is at least that long."""
    with open_image(source) as image:
        return from_pil(image, long_side)


@contextmanager
def open_image(source: ImageSource) -> Iterator[Image.Image]:
    """The first frame. Most are decoded only when used; a failure within the block is an `ImageError` too."""
    try:
        if (len(source) if isinstance(source, bytes) else source.stat().st_size) > MAX_FILE_BYTES:
            raise ValueError(f"larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file, _opened(file) as image:
            yield image
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError) as error:
        reasons = {
            UnidentifiedImageError: f"not a readable image ({', '.join(_FORMATS)})",
            Image.DecompressionBombError: _TOO_MANY,
        }
        reason = reasons.get(type(error)) or getattr(error, "strerror", None) or str(error)
        raise ImageError(f"{source if isinstance(source, Path) else 'embedded image'}: {reason}", reason) from error


def _opened(file: IO[bytes]) -> Image.Image:
    """Pillow's image, unless it has more bits than Pillow can read. Then it is decoded here and now."""
    try:
        image = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        tags = _tiff_tags(file)
        width, height = tags.get(ExifTags.Base.ImageWidth), tags.get(ExifTags.Base.ImageLength)
        if not (isinstance(width, int) and isinstance(height, int)):
            raise
        _check_size(width, height)
        return _decoded_in_full(file, tags, is_tiff=True)
    _check_size(*image.size)
    return _decoded_in_full(file, image.getexif(), image.format == "TIFF") if has_16_bit_colour(image) else image


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width}x{height} is {_TOO_MANY}")


def _tiff_tags(file: IO[bytes]) -> Mapping[int, Any]:
    """Empty for a damaged TIFF, and for any other file."""
    tags = Image.Exif()
    file.seek(0)
    with suppress(SyntaxError, KeyError, struct.error):
        tags.load_from_fp(file)
        return dict(tags)
    return {}


def _decoded_in_full(file: IO[bytes], tags: Mapping[int, Any], is_tiff: bool) -> Image.Image:
    """An 8-bit image that lies as it is stored, and carries the file's orientation."""
    orientation = tags.get(ExifTags.Base.Orientation)
    file.seek(0)
    image, upright = decode_tiff(file.read(), tags) if is_tiff else (decode_png(file.read()), False)
    if orientation in _TURNS:
        image = image.transpose(_TURNS[_UNDONE_BY.get(orientation, orientation)]) if upright else image
        image.getexif()[ExifTags.Base.Orientation] = orientation
    return image


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8. Ask before decoding: Pillow drops a TIFF's as it applies it."""
    value = image.getexif().get(ExifTags.Base.Orientation)
    return int(value) if value in _TURNS else 1


def from_pil(image: Image.Image, long_side: int | None = None) -> Photo:
    if has_16_bit_colour(image) and image.tell() == 0 and (file := getattr(image, "fp", None)):
        image = _opened(file)  # The caller has opened it with Pillow alone.
    width, height = image.size
    if long_side:
        ratio = long_side / max(width, height)
        image.draft("RGB", (max(int(width * ratio), 1), max(int(height * ratio), 1)))
    image.load()
    orientation, rgb = orientation_of(image), _to_rgb(image)
    if orientation > 4:
        width, height = height, width
    return Photo(np.asarray(rgb.transpose(_TURNS[orientation]) if orientation > 1 else rgb), width, height)


def _to_rgb(image: Image.Image) -> Image.Image:
    """The image as 8-bit RGB, with anything transparent laid on white.

    Pillow's own conversion clips 16-bit grey to white, and shows whatever lies under transparent pixels.
    """
    if image.mode.startswith("I") or image.mode == "F":
        image = grey_to_8_bits(image)
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def find_files(folder: Path) -> list[Path]:
    """Every file at or below `folder`, sorted. Links are followed once; hidden files and tools' backups are not."""
    found: list[Path] = []
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        place = Path(parent)
        if (real := place.resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _NOT_DATA)
        found += (place / name for name in names if not name.startswith("."))
    return sorted(found)


def find_images(folder: Path) -> list[Path]:
    """Every image at or below `folder`, sorted."""
    return [path for path in find_files(folder) if path.suffix.lower() in IMAGE_SUFFIXES]


def write_jpeg(path: Path, pixels: Pixels) -> None:
    with replacing(path) as partial:
        Image.fromarray(pixels).save(partial, "JPEG", quality=90)
