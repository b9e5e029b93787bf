"""What one reduced decode says about an image, kept in the cache folder: its size, orientation and a grey thumbnail."""

import hashlib
import os
import struct
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import cache_folder, replacing
from crayfish_mm.common.images import DECODER_VERSION, ImageSource, from_pil, open_image, orientation_of

LONG_SIDE = 192
_FOLDER = f"thumbnails-{LONG_SIDE}"
_HEADER = struct.Struct("<5I")
_MOST_THREADS = 8


@dataclass(frozen=True)
class Thumbnail:
    """`width` and `height` are those of the upright original. The pixels stay on disk until they are asked for."""

    width: int
    height: int
    orientation: int
    file: Path

    def grey(self) -> NDArray[np.uint8]:
        """Upright, and `LONG_SIDE` long."""
        content = self.file.read_bytes()
        return np.frombuffer(content, np.uint8, offset=_HEADER.size).reshape(_HEADER.unpack_from(content)[3:])


def require_cache() -> None:
    """Raise a clear error now if the cache folder cannot be written, so that no image is blamed for it later."""
    folder = cache_folder(_FOLDER)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise CrayfishError(
            f"{folder}: {error.strerror}. Set CRAYFISH_CACHE to a folder that can be written."
        ) from None


def cache_key(source: ImageSource) -> str:
    """A name for the cached results of a file, which changes when the file does."""
    if isinstance(source, Path):
        status = source.stat()
        source = os.fsencode(f"{source.absolute()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
    return hashlib.sha256(source).hexdigest()[:32]


def pixels_key(source: ImageSource) -> str:
    """Like `cache_key`, but it also changes with the way in which images are decoded."""
    return f"{cache_key(source)}-v{DECODER_VERSION}"


def thumbnail_of(source: ImageSource) -> Thumbnail:
    """An image's size and small grey copy, from the cache if they are there.

    Decodes the whole file the first time, so a damaged one raises `ImageError` here and not during training.
    """
    key = pixels_key(source)
    file = cache_folder(_FOLDER) / key[:2] / key
    if not file.is_file() or file.stat().st_size <= _HEADER.size:
        with open_image(source) as image:
            orientation = orientation_of(image)
            photo = from_pil(image, 2 * LONG_SIDE)
        width, height = (
            max(round(side * LONG_SIDE / max(photo.width, photo.height)), 1) for side in (photo.width, photo.height)
        )
        grey = Image.fromarray(photo.pixels).convert("L").resize((width, height), Image.Resampling.BILINEAR)
        with replacing(file) as partial:
            partial.write_bytes(_HEADER.pack(photo.width, photo.height, orientation, height, width) + grey.tobytes())
    with file.open("rb", buffering=0) as stream:
        width, height, orientation, _, _ = _HEADER.unpack(stream.read(_HEADER.size))
    return Thumbnail(width, height, orientation, file)


def in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map`, for work such as decoding that releases the interpreter's lock."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with ThreadPoolExecutor(min(cores, _MOST_THREADS)) as pool:
        return list(pool.map(function, items))
