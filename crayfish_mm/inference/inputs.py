"""What `Predictor.predict` takes: images, folders and videos, alone or in a list."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import find_images
from crayfish_mm.runtime.frames import VideoFrame

_VIDEO_SUFFIXES = {".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts"}
_VIDEO_SUFFIXES |= {".webm", ".wmv"}


def expand_source(source: Any) -> tuple[Iterable[Any], int | None]:
    """The images and video frames in `source`, and how many there are if that is known before reading them."""
    is_one_array = isinstance(source, np.ndarray) and source.ndim != 4
    if isinstance(source, str | bytes) or is_one_array or not isinstance(source, Iterable):
        source = [source]
    if not isinstance(source, Sequence):  # It may be endless, as a generator of a camera's pictures is.
        return chain.from_iterable(map(_expand_item, source)), None
    groups = [_expand_item(item) for item in source]
    counts = [len(group) for group in groups if isinstance(group, list)]
    return chain.from_iterable(groups), sum(counts) if len(counts) == len(groups) else None


def _expand_item(item: Any) -> Iterable[Any]:
    if not isinstance(item, str | os.PathLike):
        return [item]
    if not (path := Path(item)).exists():
        raise CrayfishError(f"{path}: no such file or folder")
    if not path.is_dir():
        return _video_frames(path) if path.suffix.lower() in _VIDEO_SUFFIXES else [path]
    if images := find_images(path):
        return images
    raise CrayfishError(f"{path}: no images in this folder")


def _video_frames(path: Path) -> Iterator[VideoFrame]:
    """Every frame that can be decoded. Damage is an error, which is raised after them."""
    from crayfish_mm.runtime.sources import FileSource  # The video decoder is slow to import.

    video = FileSource(path)
    yield from (item for item in video.read() if isinstance(item, VideoFrame))
    if video.failure:
        raise CrayfishError(f"{path}: {video.failure}")
