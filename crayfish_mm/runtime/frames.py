"""One picture from a video or a camera."""

from dataclasses import dataclass

from crayfish_mm.common.images import Pixels


@dataclass(frozen=True)
class VideoFrame:
    """A frame. `number` counts from 0, dropped frames included, and `time` is seconds since the start.

    Attributes:
        repeated: A camera has sent exactly its last picture again, so this one says nothing new.
    """

    pixels: Pixels
    number: int
    time: float
    repeated: bool = False
