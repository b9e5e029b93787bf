"""Choosing the frames of a video that differ most from each other, to label."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import Pixels, write_jpeg
from crayfish_mm.runtime.frames import VideoFrame
from crayfish_mm.runtime.sources import FileSource

USUAL_FRAMES = 50

_MOST_COMPARED = 4000
_THUMBNAIL = (32, 24)
_ALIKE = 0.04  # The root mean square difference, as a share of the brightness, that flicker and grain stay under.


def write_frames(video: Path, most: int) -> Path:
    """Write up to `most` frames into a folder beside the video, and return it. Files that are there are kept."""
    if most < 1:
        raise CrayfishError(f"the number of frames must be at least 1, not {most}")
    looks, stride = {}, 1
    for frame in _frames(video):
        if frame.number % stride == 0:
            looks[frame.number] = _look(frame.pixels)
        if len(looks) > _MOST_COMPARED:  # A long video is sampled evenly, so that memory stays flat.
            stride *= 2
            looks = {number: look for number, look in looks.items() if number % stride == 0}
    chosen = set(np.take(list(looks), _most_unlike(np.array(list(looks.values())), most)).tolist())
    folder = video.with_name(f"{video.name.replace('.', '_')}_frames")
    for frame in _frames(video):
        if frame.number in chosen and not (path := folder / f"{video.stem}_{frame.number:06d}.jpg").exists():
            write_jpeg(path, frame.pixels)
    return folder


def _frames(video: Path) -> Iterator[VideoFrame]:
    return (item for item in FileSource(video).read() if isinstance(item, VideoFrame))


def _look(pixels: Pixels) -> NDArray[np.float32]:
    """A thumbnail without the light's slow changes."""
    small = cv2.resize(pixels, _THUMBNAIL, interpolation=cv2.INTER_AREA).astype(np.float32)
    return np.asarray((small - cv2.blur(small, (9, 9))) / (small.mean() + 16), np.float32).ravel()


def _most_unlike(looks: NDArray[np.float32], most: int) -> list[int]:
    """Each is the furthest from all before it. The first is the furthest from the usual picture, an empty belt."""
    chosen = [int(np.square(looks - np.median(looks, axis=0)).mean(axis=1).argmax())]
    nearest = np.full(len(looks), np.inf)
    while len(chosen) < most:
        nearest = np.minimum(nearest, np.square(looks - looks[chosen[-1]]).mean(axis=1))
        if nearest.max() <= _ALIKE**2:
            break
        chosen.append(int(nearest.argmax()))
    return chosen
