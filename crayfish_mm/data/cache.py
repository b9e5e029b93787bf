"""Images at the network's size, decoded once and kept on disk, so that memory does not grow with the data set."""

from contextlib import suppress

import numpy as np

from crayfish_mm.common.files import cache_folder, replacing
from crayfish_mm.common.images import Pixels, read_image
from crayfish_mm.data.records import Record
from crayfish_mm.data.thumbnails import pixels_key
from crayfish_mm.detection.resize import ResizePlan

_FOLDER = "resized-1"
MAX_CACHE_BYTES = 20 << 30


def resized_pixels(record: Record, plan: ResizePlan, mapped: bool = False) -> Pixels:
    """If `mapped`, only the pixels that are used are read from the disk, and none may be changed."""
    path = cache_folder(_FOLDER) / f"{pixels_key(record.source)}-{plan.resized_width}x{plan.resized_height}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.load(path, "r" if mapped else None)
    pixels = plan.resize(read_image(record.source, plan.long_side_needed).pixels)
    # A full or read-only cache only costs time.
    with suppress(OSError), replacing(path) as partial, partial.open("wb") as file:
        np.save(file, pixels)
    return pixels


def prune_cache(limit: int = MAX_CACHE_BYTES) -> None:
    """Delete the oldest cached pictures until no more than `limit` bytes are left."""
    with suppress(OSError):
        files = {path: path.stat() for path in cache_folder(_FOLDER).glob("*.npy")}
        for path in sorted(files, key=lambda path: -files[path].st_mtime_ns):
            limit -= files[path].st_size
            if limit < 0:
                path.unlink()
