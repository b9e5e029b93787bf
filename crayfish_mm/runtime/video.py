"""Decoding and encoding video.

Files and addresses go through PyAV, which has time limits and keeps FFmpeg's messages off the terminal. OpenCV's
FFmpeg prints them, and they quote addresses with their passwords, so OpenCV only ever sees local cameras.
"""

from collections.abc import Generator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import av
import av.logging
import cv2
import numpy as np

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import Pixels

_CONTAINERS = (".mp4", ".mkv", ".mov")
_TICK = Fraction(1, 1000)


@dataclass(frozen=True)
class Fault:
    """Something wrong with a source. `message` never holds its address.

    Attributes:
        lost: The connection is gone, rather than one frame damaged.
    """

    message: str
    lost: bool = True


type Decoded = Generator[tuple[Pixels, float] | Fault, None, None]
"""Upright pictures, each with its time in seconds by the source's own clock, and what went wrong between them."""


def decode_file(path: Path) -> Decoded:
    yield from _decode(f"file:{path}", None)


def decode_address(url: str, timeout: float) -> Decoded:
    yield from _decode(url, timeout)


def camera_opens(device: int | str) -> bool:
    capture = cv2.VideoCapture(device)
    opened = capture.isOpened()
    capture.release()
    return opened


def decode_camera(device: int | str) -> Decoded:
    capture = cv2.VideoCapture(device)
    try:
        if not capture.isOpened():
            yield Fault("cannot open the camera: it is absent, in use, or not permitted")
            return
        while (read := capture.read())[0]:
            yield np.asarray(cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB)), 0.0
        yield Fault("the camera stopped giving pictures")
    finally:
        capture.release()


def _decode(source: str, timeout: float | None) -> Decoded:
    av.logging.set_level(None)
    # Over UDP, lost packets smear the picture without any error. A short probe keeps stale frames from piling up.
    options = {"rtsp_transport": "tcp", "analyzeduration": "500000"} if timeout else {}
    try:
        with av.open(source, options=options, timeout=timeout) as container:
            if not container.streams.video:
                yield Fault("it holds no video")
            elif timeout and source.lower().startswith("http") and container.duration and (container.size or 0) > 0:
                yield Fault("it is a recording, which would be counted again at each reconnection; download it")
            else:
                yield from _pictures(container, container.streams.video[0])
    except (av.FFmpegError, OSError) as error:
        # Only `strerror`: the whole message names the address.
        yield Fault(f"no answer for {timeout:g} s" if isinstance(error, av.ExitError) else str(error.strerror))


def _pictures(container: Any, stream: Any) -> Decoded:
    rate, packets, time, start = float(stream.average_rate or 25), 0, 0.0, None
    for packet in container.demux(stream):
        packets += packet.size > 0
        try:
            frames = packet.decode()
        except av.FFmpegError as error:
            yield Fault(f"a damaged frame: {error.strerror}", lost=False)
            continue
        for frame in frames:
            stamp = (packets - 1) / rate if frame.time is None else frame.time
            start = stamp if start is None else start
            time = stamp - start
            yield np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))), time
    if "mp4" in container.format.name:
        # A video trimmed without re-encoding still counts the frames that its edit list leaves out. The index does not.
        expected, reached = sum(entry.size > 0 for entry in stream.index_entries), float(packets)
    else:
        # An AVI file counts dropped frames too, which have no packet, so the time reached is also evidence.
        expected, reached = stream.frames, max(packets, time * rate + 2)
    if reached < expected:
        yield Fault(f"it breaks off after {packets:,} of {expected:,} frames")


class VideoWriter:
    """H.264 at the first picture's size. Frames keep their times, so a stream with drops plays at the true speed."""

    def __init__(self, path: Path, rate: int = 30) -> None:
        check_new_video(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        # In fragments, so that what was written before a power cut still plays.
        options = {} if path.suffix.lower() == ".mkv" else {"movflags": "frag_keyframe+empty_moov"}
        self._container = av.open(f"file:{path}", "w", container_options=options)
        self._stream: Any = self._container.add_stream("h264", rate, {"preset": "ultrafast", "crf": "20", "g": "60"})
        self._stream.codec_context.time_base = _TICK
        self._last = -1

    def write(self, pixels: Pixels, time: float) -> None:
        if self._last < 0:
            codec = self._stream.codec_context
            codec.height, codec.width = (side + side % 2 for side in pixels.shape[:2])
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        frame.pts = self._last = max(round(time / _TICK), self._last + 1)
        frame.time_base = _TICK
        self._container.mux(self._stream.encode(frame))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._container:
            if self._last >= 0:
                self._container.mux(self._stream.encode(None))


def check_new_video(path: Path) -> None:
    if path.suffix.lower() not in _CONTAINERS:
        raise CrayfishError(f"{path}: a video's name must end in one of {', '.join(_CONTAINERS)}")
    if path.exists():
        raise CrayfishError(f"{path}: already exists; give the video another name")
