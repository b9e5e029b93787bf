"""The one image decoder, for training, evaluation and prediction."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from crayfish_mm.errors import CrayfishError
from crayfish_mm.runtime.files import replacing

Pixels: TypeAlias = NDArray[np.uint8]
"""(height, width, 3) RGB."""

ImageSource: TypeAlias = Path | bytes

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"})


@dataclass(frozen=True)
class Photo:
    """An upright picture. `pixels` may be a reduction; `width` and `height` are those of the upright original."""

    pixels: Pixels
    width: int
    height: int


def read_image(source: ImageSource, long_side: int | None = None) -> Photo:
    """Decode and turn upright. With `long_side`, a JPEG is decoded at the smallest size that is at least that long."""
    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
            return from_pil(image, long_side)
    except OSError as error:
        raise CrayfishError(f"{source if isinstance(source, Path) else 'embedded image'}: {error}") from error


def from_pil(image: Image.Image, long_side: int | None = None) -> Photo:
    width, height = image.size
    if long_side:
        ratio = long_side / max(width, height)
        image.draft("RGB", (max(int(width * ratio), 1), max(int(height * ratio), 1)))
    if image.getexif().get(0x0112, 1) in (5, 6, 7, 8):
        width, height = height, width
    return Photo(np.asarray(ImageOps.exif_transpose(image).convert("RGB")), width, height)


def find_images(folder: Path) -> list[Path]:
    """Every image at or below `folder`, sorted."""
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)


def write_jpeg(path: Path, pixels: Pixels) -> None:
    with replacing(path) as partial:
        Image.fromarray(pixels).save(partial, "JPEG", quality=90)
