"""Where frames come from: a file, which loses none, or a camera, of which only the newest frame matters."""

import itertools
import re
import sys
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from os.path import lexists
from pathlib import Path

import numpy as np

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import Pixels
from crayfish_mm.common.prefetch import prefetch
from crayfish_mm.runtime.frames import VideoFrame
from crayfish_mm.runtime.video import Decoded, Fault, camera_opens, decode_address, decode_camera, decode_file

_ADDRESS = re.compile(r"([a-z][a-z0-9+.-]*)://(.*)", re.IGNORECASE | re.DOTALL)
_POLL = 0.1  # Seconds between looks at whether to stop.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8.0
_FIRST_RETRIES = 2
_BLACK = 8
FROZEN = "only a frozen picture"
_CAMERA_OPENING = 60.0  # Seconds. Some webcams take 20 or more to open on Windows.
_PERMISSION_TRIES, _PERMISSION_PAUSE = 15, 2.0


type Feed = Generator[VideoFrame | Fault, None, None]


class Source:
    """`name` is safe to print. `failure` says why `read` ended, if not because the source ran out or was stopped."""

    live = False

    def __init__(self, name: str) -> None:
        self.name = name
        self.dropped = 0
        self.failure: str | None = None
        self.stopped = False
        """Set this, from a signal handler or another thread, to end `read`."""

    def read(self) -> Feed:
        raise NotImplementedError

    def time(self) -> float:
        """Seconds since the start: in the video, or on the clock."""
        raise NotImplementedError


class FileSource(Source):
    """Every frame, decoded while the caller works on the one before."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._path, self._time = path, 0.0
        if path.is_file():  # A pipe can be read only once.
            with closing(decode_file(path)) as decoded:
                first = next((item for item in decoded if not isinstance(item, Fault) or item.lost), Fault("no frames"))
            if isinstance(first, Fault):
                raise CrayfishError(f"{path}: not a readable video: {first.message}")

    def read(self) -> Feed:
        numbers, decoded = itertools.count(), decode_file(self._path)
        for future in prefetch(lambda _: next(decoded, None), itertools.count(), ahead=1):
            if self.stopped or (item := future.result()) is None:
                return
            if isinstance(item, Fault):
                self.failure = item.message
                yield item
            else:
                pixels, self._time = item
                yield VideoFrame(pixels, next(numbers), self._time)

    def time(self) -> float:
        return self._time


class LiveSource(Source):
    """The newest frame each time. It reconnects after silence, black or frozen pictures, or a broken connection.

    Args:
        connect: Opens the camera afresh and decodes it. It runs in a thread that is left behind if it hangs.
        timeout: Seconds without a picture that make a fault. A new connection gets twice as long.
        retries: Reconnections in a row before giving up. By default there is no limit once a picture has come, and
            until then a small one, since the address is probably wrong.
        opening: Seconds that a new connection may take to send anything at all, if that is longer. A local camera
            that is given up while it opens stays busy, so a second attempt could only fail.
    """

    live = True

    def __init__(
        self, name: str, connect: Callable[[], Decoded], timeout: float, retries: int | None = None, opening: float = 0
    ) -> None:
        super().__init__(name)
        self._connect, self._timeout, self._retries, self._opening = connect, timeout, retries, opening
        self._start, self._received = time.monotonic(), 0
        self._news = threading.Condition()
        self._newest: VideoFrame | None = None
        self._last: Pixels | None = None
        self._frozen = False

    def read(self) -> Feed:
        self._start, failures = time.monotonic(), 0
        while not self.stopped:
            link = _Link(deadline=self.time() + max(2 * self._timeout, self._opening))
            thread = threading.Thread(target=self._receive, args=(link,), name="camera", daemon=True)
            thread.start()
            try:
                while isinstance(item := self._next(link), VideoFrame):
                    failures = 0
                    yield item
            finally:
                link.abandoned = True
                thread.join(2 * _POLL)
            if item is None:
                return
            yield item
            failures += 1
            limit = _FIRST_RETRIES if self._retries is None and not self._received else self._retries
            if limit is not None and failures > limit:
                self.failure = item.message
                return
            resume = self.time() + min(_FIRST_PAUSE * 2 ** min(failures - 1, 10), _LONGEST_PAUSE)
            while not self.stopped and self.time() < resume:
                time.sleep(_POLL / 2)

    def time(self) -> float:
        return time.monotonic() - self._start

    def _next(self, link: "_Link") -> VideoFrame | Fault | None:
        with self._news:
            while not self.stopped:
                if (frame := self._newest) and not (frame.repeated and self.time() > link.deadline):
                    self._newest = None
                    return frame
                if link.fault:
                    return link.fault
                if self.time() > link.deadline:
                    self._frozen, self._newest = self._frozen or link.instead == FROZEN, None
                    return Fault(f"{link.instead or 'no picture'} for over {self._timeout:g} s")
                self._news.wait(_POLL)
        return None

    def _receive(self, link: "_Link") -> None:
        fault = Fault("the stream ended")
        try:
            with closing(self._connect()) as decoded:
                for item in decoded:
                    if link.abandoned:
                        return
                    if isinstance(item, Fault) and item.lost:
                        fault = item
                        break
                    with self._news:
                        self._take(item, link)
        except Exception as error:  # Whatever a driver raises is a fault. Its text might quote the address.
            fault = Fault(f"the decoder failed with {type(error).__name__}")
        with self._news:
            link.fault = fault
            self._news.notify()

    def _take(self, item: tuple[Pixels, float] | Fault, link: "_Link") -> None:
        link.deadline = min(link.deadline, self.time() + 2 * self._timeout)  # It has finished opening.
        if isinstance(item, Fault):
            link.instead = "only damaged frames"
        elif item[0][::8, ::8].max() < _BLACK:
            link.instead = "only black pictures"
        else:
            if repeated := self._last is not None and _same(item[0], self._last):
                link.instead = FROZEN
            else:
                link.deadline, link.instead, self._last, self._frozen = (
                    self.time() + self._timeout,
                    None,
                    item[0],
                    False,
                )
            # A video codec may repeat a still scene for a moment, so repeats are passed on until they make a fault.
            if not self._frozen and not (repeated and self._newest):
                self.dropped += self._newest is not None
                self._newest = VideoFrame(item[0], self._received, self.time(), repeated)
                self._news.notify()
            self._received += 1


def _same(first: Pixels, second: Pixels) -> bool:
    """A few rows show a sensor's noise, so the whole picture is seldom compared."""
    return np.array_equal(first[::32], second[::32]) and np.array_equal(first, second)


@dataclass
class _Link:
    """One connection. `instead` is what it has sent since its last good picture."""

    deadline: float
    instead: str | None = None
    fault: Fault | None = None
    abandoned: bool = False


def open_source(source: str, timeout: float = 5.0, retries: int | None = None) -> Source:
    """A camera's index or device, an address such as rtsp://..., or a video file. See `LiveSource` for the rest."""
    if not 0 < timeout < 1e6:
        raise CrayfishError(f"the timeout must be a number of seconds above 0, not {timeout}")
    if retries is not None and retries < 0:
        raise CrayfishError(f"retries must be 0 or more, not {retries}")
    if _ADDRESS.match(source):
        # FFmpeg's own limit comes after ours, and frees the thread of a connection that was given up.
        return LiveSource(without_secrets(source), partial(decode_address, source, 2 * timeout + 1), timeout, retries)
    if source.isdecimal() and len(source) < 5:
        return _local_camera(f"camera {source}", int(source), timeout, retries)
    if may_hold_secret(source):
        raise CrayfishError("the source is not a file, and an address must start like rtsp://")
    if (path := Path(source)).is_char_device():
        return _local_camera(source, source, timeout, retries)
    if not path.exists() or path.is_dir():
        raise CrayfishError(f"{source}: no such video file")
    return FileSource(path)


def _local_camera(name: str, device: int | str, timeout: float, retries: int | None) -> LiveSource:
    if sys.platform == "darwin" and threading.current_thread() is threading.main_thread():
        # macOS asks the user for the camera only when the main thread opens it, and opening fails until they answer.
        for _ in range(_PERMISSION_TRIES):
            if camera_opens(device):
                break
            time.sleep(_PERMISSION_PAUSE)
    return LiveSource(name, partial(decode_camera, device), timeout, retries, _CAMERA_OPENING)


def without_secrets(address: str) -> str:
    """Only the scheme, host and port: cameras also take passwords in the path and the query."""
    if not (match := _ADDRESS.match(address)):
        return "..."
    before, _, after = match[2].rpartition("@")
    host = re.match(r"([\w.-]+|\[[\da-fA-F:]+\])(:\d+)?(?=[/?]|$)", after)
    # With a slash before the last @, there is no telling whether the host or a password follows it.
    return f"{match[1]}://{host[0]}" if host and not re.search("[/?]", before) else f"{match[1]}://..."


def may_hold_secret(text: str) -> bool:
    """Whether something given as a path looks more like a camera's address, which messages must not quote."""
    return bool(re.search(r"^[a-z][a-z0-9]+:/|:.*@|(pass|pwd|token)\w*=", text, re.IGNORECASE)) and not lexists(text)
