"""Files, mock cameras, and an RTSP camera on loopback that ends, stalls and garbles."""

import http.server
import itertools
import struct
import sys
import threading
import time
from contextlib import suppress

import av
import cv2
import numpy as np
import pytest

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.runtime.frames import VideoFrame
from crayfish_mm.runtime.sources import LiveSource, open_source, without_secrets
from crayfish_mm.runtime.video import Fault, VideoWriter
from tests.streams import PASSWORD, picture, rtsp_camera, write_video


def left_of_block(shot):
    return int((shot.pixels[50, :, 0] > 180).argmax())


def test_a_file_loses_no_frame(tmp_path):
    source = open_source(str(write_video(tmp_path / "带 a:b.mp4", range(0, 120, 4))))
    shots = list(source.read())
    assert [(shot.number, left_of_block(shot)) for shot in shots] == list(enumerate(range(0, 120, 4)))
    assert [shot.time for shot in shots] == pytest.approx(np.arange(30) / 10)
    assert (source.dropped, source.failure) == (0, None)


def test_a_file_that_breaks_off_is_a_fault(tmp_path):
    with av.open(tmp_path / "whole.avi", "w") as file:
        stream = file.add_stream("mjpeg", 10, width=160, height=96, pix_fmt="yuvj420p")
        for x in range(60):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture(x), format="rgb24")))
    assert all(isinstance(item, VideoFrame) for item in open_source(str(tmp_path / "whole.avi")).read())
    data = (tmp_path / "whole.avi").read_bytes()
    (tmp_path / "cut.avi").write_bytes(data[: len(data) // 2])
    source = open_source(str(tmp_path / "cut.avi"))
    assert sum(isinstance(item, VideoFrame) for item in source.read()) > 10
    assert "of 60 frames" in source.failure


@pytest.mark.parametrize(("first", "count"), [(0, 30), (35, 30), (35, 65)])
def test_a_trimmed_mp4_is_whole_until_it_is_cut_short(first, count, tmp_path):
    path = tmp_path / "trimmed.mp4"
    with av.open(path, "w", container_options={"movflags": "faststart"}) as file:
        stream = file.add_stream("h264", 10, {"g": "10"}, width=160, height=96)
        for x in range(100):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture(x), format="rgb24")))
        file.mux(stream.encode(None))
        ticks_per_frame = int(0.1 / stream.time_base + 0.5)
    # An editor keeps every frame and changes the edit list: milliseconds to show, and the time to start from.
    data = bytearray(path.read_bytes())
    edit = data.index(b"elst") + 12
    start = struct.unpack_from(">Ii", data, edit)[1] + first * ticks_per_frame
    struct.pack_into(">Ii", data, edit, 100 * count, start)
    path.write_bytes(data)
    source = open_source(str(path))
    assert [left_of_block(shot) for shot in source.read()] == pytest.approx(range(first, first + count), abs=1)
    assert source.failure is None

    with av.open(path) as file:
        cut = [packet.pos for packet in file.demux() if packet.size][20]
    path.write_bytes(data[:cut])
    source = open_source(str(path))
    assert 0 < sum(isinstance(item, VideoFrame) for item in source.read()) < count
    assert "breaks off after 20 of" in source.failure


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "not a readable"), (b"junk" * 999, "not a readable"), (None, "no such")]
)
def test_what_is_no_video_is_refused(content, cause, tmp_path):
    if content is not None:
        (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(CrayfishError, match=cause):
        open_source(str(tmp_path / "a.mp4"))


def test_a_slow_reader_gets_the_newest_frame_and_the_rest_are_counted():
    go, sent = threading.Event(), threading.Event()

    def camera():
        yield picture(0), 0.0
        go.wait()
        yield from ((picture(x), 0.0) for x in range(1, 10))
        sent.set()

    source = LiveSource("mock", camera, timeout=30, retries=0)
    feed = source.read()
    assert next(feed).number == 0
    go.set()
    sent.wait()
    newest, *rest = feed
    assert (newest.number, left_of_block(newest), source.dropped) == (9, 9, 8)
    assert rest == [Fault("the stream ended")]


def hangs(release):
    release.wait()
    yield picture(99), 0.0


def repeats(item, release):
    while not release.wait(0.01):
        yield item


def raises(_):
    raise RuntimeError(f"rtsp://admin:{PASSWORD}@camera")


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (hangs, "no picture for over 0.2 s"),
        (lambda release: repeats((picture() * 0, 0.0), release), "only black pictures for over 0.2 s"),
        (lambda release: repeats(Fault("damaged", lost=False), release), "only damaged frames for over 0.2 s"),
        (raises, "the decoder failed with RuntimeError"),
    ],
)
def test_a_dead_camera_is_a_fault_and_is_opened_again(broken, message):
    release = threading.Event()
    cameras = iter([broken, lambda release: repeats((picture(7), 0.0), release)])
    fault, shot = itertools.islice(LiveSource("mock", lambda: next(cameras)(release), timeout=0.2).read(), 2)
    release.set()
    assert (fault.message, left_of_block(shot)) == (message, 7)


def test_a_camera_by_index_comes_back_after_any_number_of_failures(monkeypatch):
    monkeypatch.setattr("crayfish_mm.runtime.sources._FIRST_PAUSE", 0)
    working, released = iter([True, False, False, False, False, True]), []

    class Capture:
        def __init__(self, index):
            self.index, self.frames = index, [picture(5)[..., ::-1].copy()] * next(working)

        def isOpened(self):
            return bool(self.frames)

        def read(self):
            return (True, self.frames.pop()) if self.frames else (False, None)

        def release(self):
            released.append(self.index)

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    first, *faults, last = itertools.islice(open_source("3").read(), 7)
    assert [(shot.number, left_of_block(shot)) for shot in (first, last)] == [(0, 5), (1, 5)]
    assert ["cannot open" in fault.message for fault in faults] == [False, True, True, True, True]
    assert released[:5] == [3] * 5


class Webcam:
    """Stands in for `cv2.VideoCapture`."""

    opened, brightness = True, 1

    def isOpened(self):
        return self.opened

    def read(self):
        time.sleep(0.01)
        return True, picture(5)[..., ::-1] * self.brightness

    def release(self):
        pass


@pytest.mark.parametrize(("brightness", "kind"), [(1, VideoFrame), (0, Fault)])
def test_a_webcam_may_take_longer_than_the_timeout_to_open(brightness, kind, monkeypatch):
    class Slow(Webcam):
        def __init__(self, index):
            time.sleep(0.6)
            self.brightness = brightness

    monkeypatch.setattr(cv2, "VideoCapture", Slow)
    source = open_source("0", timeout=0.2, retries=0)
    assert type(next(source.read())) is kind


def test_macos_is_asked_for_the_camera_from_the_main_thread(monkeypatch):
    answers = iter([False, False, False, True])

    class Guarded(Webcam):
        opened = False

        def __init__(self, index):
            if not Guarded.opened and threading.current_thread() is threading.main_thread():
                Guarded.opened = next(answers)

    monkeypatch.setattr(cv2, "VideoCapture", Guarded)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr("crayfish_mm.runtime.sources._PERMISSION_PAUSE", 0, raising=False)
    assert isinstance(next(open_source("0").read()), VideoFrame)


@pytest.mark.parametrize("act", ["end", "stall", "garble"])
def test_an_rtsp_camera_fails_and_comes_back(act, capfd):
    with rtsp_camera(act) as host:
        source = open_source(f"rtsp://admin:{PASSWORD}@{host}/belt", timeout=1, retries=3)
        runs = itertools.groupby(source.read(), type)
        seen = [(kind, next(items)) for kind, items in itertools.islice(runs, 3)]
        source.stopped = True
    assert [kind for kind, _ in seen] == [VideoFrame, Fault, VideoFrame]
    assert left_of_block(seen[2][1]) == 60
    assert PASSWORD not in seen[1][1].message + source.name + "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("content", "messages"),
    [("pictures", ("the stream ended",)), ("garbage", ("Invalid data", "End of file")), ("film", ("a recording",))],
)
def test_an_http_camera(content, messages, tmp_path):
    jpeg = cv2.imencode(".jpg", picture(60)[..., ::-1])[1].tobytes()
    body = {
        "pictures": b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg) * 20,
        "garbage": np.random.default_rng(0).bytes(50_000),
        "film": write_video(tmp_path / "a.mkv", range(20)).read_bytes(),
    }[content]

    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        *shots, fault = open_source(f"http://127.0.0.1:{server.server_port}/video", retries=0).read()
    assert any(message in fault.message for message in messages), fault
    assert {left_of_block(shot) for shot in shots} == ({60} if content == "pictures" else set())


def test_a_phone_video_is_turned_upright(tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as file:
        stream = file.add_stream("mpeg4", 10, width=160, height=96)
        stream.set_display_rotation(-90)
        file.mux([*stream.encode(av.VideoFrame.from_ndarray(picture(0), format="rgb24")), *stream.encode(None)])
    (shot,) = open_source(str(tmp_path / "a.mp4")).read()
    referee = cv2.VideoCapture(str(tmp_path / "a.mp4"))
    referee.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    upright = referee.read()[1][..., ::-1]
    assert shot.pixels.shape == (160, 96, 3)
    assert np.abs(shot.pixels.astype(int) - upright).mean() < 2


def test_a_written_video_survives_odd_and_changing_sizes(tmp_path):
    with VideoWriter(tmp_path / "a.mp4") as video:
        for pixels in (picture(0)[:95, :159], picture(0)[::2, ::2], picture(0)):
            video.write(pixels, 0.0)
    assert [shot.pixels.shape for shot in open_source(str(tmp_path / "a.mp4")).read()] == [(96, 160, 3)] * 3


def test_stopping_ends_the_wait_for_a_silent_camera():
    release = threading.Event()

    def camera():
        time.sleep(0.05)
        source.stopped = True
        yield from hangs(release)

    source = LiveSource("mock", camera, timeout=20)
    assert list(source.read()) == []
    release.set()


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://admin:pw@camera:554/live", "rtsp://camera:554"),
        ("rtsp://admin:p@w#1@camera/live", "rtsp://camera"),
        ("rtsp://admin:p/w@camera/live", "rtsp://..."),
        ("rtsp://camera/user=admin_password=pw_channel=1", "rtsp://camera"),
        ("http://camera?pwd=p@w", "http://..."),
        ("rtsp://admin:pw", "rtsp://..."),
        ("http://[::1]:80/video?token=pw", "http://[::1]:80"),
    ],
)
def test_only_the_host_is_shown(address, shown):
    assert without_secrets(address) == shown
