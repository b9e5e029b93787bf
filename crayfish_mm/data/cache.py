"""Images at the network's size, decoded once and kept on disk, so that memory does not grow with the data set."""

import hashlib
import os
from contextlib import suppress

import numpy as np

from crayfish_mm.data.records import Record
from crayfish_mm.runtime.files import cache_folder, replacing
from crayfish_mm.runtime.images import Pixels, read_image
from crayfish_mm.runtime.preprocess import Frame

_FOLDER = "resized-1"
MAX_CACHE_BYTES = 20 << 30


def resized_pixels(record: Record, frame: Frame) -> Pixels:
    source = record.source
    if isinstance(source, bytes):
        identity = source
    else:
        status = source.stat()
        identity = os.fsencode(f"{source.absolute()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
    name = f"{hashlib.sha256(identity).hexdigest()[:32]}-{frame.resized_width}x{frame.resized_height}.npy"
    path = cache_folder(_FOLDER) / name
    with suppress(OSError, ValueError, EOFError):
        return np.load(path)
    pixels = frame.resize(read_image(source, frame.long_side_needed).pixels)
    # A full or read-only cache only costs time.
    with suppress(OSError), replacing(path) as partial, partial.open("wb") as file:
        np.save(file, pixels)
    return pixels


def prune_cache(limit: int = MAX_CACHE_BYTES) -> None:
    """Keep the newest `limit` bytes."""
    with suppress(OSError):
        files = {path: path.stat() for path in cache_folder(_FOLDER).glob("*.npy")}
        for path in sorted(files, key=lambda path: -files[path].st_mtime_ns):
            limit -= files[path].st_size
            if limit < 0:
                path.unlink()
