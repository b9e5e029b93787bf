"""`crayfish stream` with all its outputs, on a synthetic conveyor: frame rate, delay, and a soak with faults.

    python tools/benchmarks/line.py speed MODEL [OPTION...]
    python tools/benchmarks/line.py soak MODEL [--frames 100000]

A mosquitto with a subscriber, a Modbus master and a viewer of the page run beside it, on loopback. `speed` plays
1280x720 as a file, and then as a camera of 60 frames a second. `soak` kills the broker, cuts the camera and fills the
disk in turn. Other options go to `crayfish stream`. Linux only.
"""

import argparse
import itertools
import json
import os
import re
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from fractions import Fraction
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

import av
import cv2
import numpy as np
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from crayfish_mm.data.sample.backgrounds import photograph
from crayfish_mm.data.sample.conveyor import draw_conveyor
from crayfish_mm.data.sample.scenes import HEIGHT

HOST, ANIMALS = "127.0.0.1", 30
READ_REGISTERS = bytes([0, 1, 0, 0, 0, 6, 1, 3, 0, 0, 0, 106])


def encoded_belt(width: int, height: int, step: int) -> list[bytes]:
    """An H.264 packet for each frame. The belt starts and ends empty, and moves `step` of its pixels a frame."""
    belt, rng, seen = draw_conveyor(ANIMALS, 3000).belt, np.random.default_rng(0), round(HEIGHT * width / height)
    belt = np.pad(belt, ((0, 0), (seen, seen), (0, 0)), mode="edge")
    coder = av.CodecContext.create("libx264", "w")
    coder.width, coder.height, coder.pix_fmt, coder.time_base = width, height, "yuv420p", Fraction(1, 60)
    coder.options = {"preset": "veryfast", "tune": "zerolatency", "g": "15"}
    packets = []
    for number, left in enumerate(range(0, belt.shape[1] - seen, step)):
        frame = av.VideoFrame.from_ndarray(
            cv2.resize(photograph(belt[:, left : left + seen], rng), (width, height)), "rgb24"
        )
        frame.pts = number
        packets += map(bytes, coder.encode(frame))
    return packets


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


class Camera:
    """Plays the packets round and round over TCP. The belt runs on while `cut` is set."""

    def __init__(self, packets: list[bytes], rate: float) -> None:
        self.cut, self.rounds = False, 0.0
        self._listener = socket.create_server((HOST, 0))
        self.address = f"tcp://{HOST}:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._play, args=(packets, rate), daemon=True).start()

    def _play(self, packets: list[bytes], rate: float) -> None:
        start = None
        while True:
            with self._listener.accept()[0] as connection, suppress(OSError):
                start = start or time.monotonic()
                for number in itertools.count(int((time.monotonic() - start) * rate)):
                    time.sleep(max(start + number / rate - time.monotonic(), 0))
                    if self.cut:
                        break
                    connection.sendall(packets[number % len(packets)])
                    self.rounds = number / len(packets)


class Receivers:
    """The broker and all that listen to the line. `received` has each decision with the time at which it came."""

    def __init__(self) -> None:
        self.mqtt, self.modbus, self.web = free_port(), free_port(), free_port()
        self.received: list[tuple[float, Any]] = []
        self.answers, self.state, self.done = Counter[str](), dict[str, Any](), False
        self.start_broker()
        self._client = client = Client(CallbackAPIVersion.VERSION2)
        client.on_connect = lambda *_: client.subscribe("belt", 1)
        client.on_message = lambda *args: self.received.append((time.time(), json.loads(args[2].payload)))
        client.reconnect_delay_set(1, 1)
        client.connect_async(HOST, self.mqtt)
        client.loop_start()
        for poll in (self._poll_registers, self._view):
            threading.Thread(target=self._repeat, args=(poll,), daemon=True).start()

    def start_broker(self) -> None:
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        self.broker = subprocess.Popen([program, "-p", str(self.mqtt)], stderr=subprocess.DEVNULL)
        time.sleep(0.5)

    def close(self) -> None:
        self.done = True
        self._client.loop_stop()
        self.broker.kill()

    def _repeat(self, poll: Callable[[], None]) -> None:
        while not self.done:
            with suppress(OSError):
                poll()
            time.sleep(0.2)

    def _poll_registers(self) -> None:
        with socket.create_connection((HOST, self.modbus)) as connection:
            while connection.sendall(READ_REGISTERS) or connection.recv(512):
                self.answers["registers"] += 1
                time.sleep(0.05)

    def _view(self) -> None:
        get = build_opener(ProxyHandler({})).open
        self.state = json.load(get(f"http://{HOST}:{self.web}/state"))
        self.answers["pictures"] += bool(get(f"http://{HOST}:{self.web}/picture.jpg").read())


@contextmanager
def running(model: Path, source: object, log: Path, options: list[str]) -> Iterator[tuple[Any, Receivers]]:
    others = Receivers()
    outputs = ["--mqtt", f"mqtt://{HOST}:{others.mqtt}/belt", "--modbus", others.modbus, "--web", others.web]
    arguments = [sys.executable, "-m", "crayfish_mm", "stream", model, source, "--out", log, "--gate", 2000, *outputs]
    try:
        with subprocess.Popen([*map(str, arguments), *options], stderr=subprocess.PIPE) as process:
            # Through a pipe, because a full disk would also stop a file of messages.
            threading.Thread(target=process.stderr.read, daemon=True).start()
            try:
                yield process, others
            finally:
                process.terminate()
                process.wait()
    finally:
        others.close()


def read_log(log: Path, kind: str | None = None) -> list[Any]:
    return [each for each in map(json.loads, log.read_text().splitlines()) if kind in (None, each["event"])]


def clock(event: Any) -> float:
    return datetime.fromisoformat(event["clock"]).timestamp()


def speed(model: Path, folder: Path, options: list[str]) -> None:
    packets = encoded_belt(1280, 720, step=6)
    (video := folder / "belt.h264").write_bytes(b"".join(packets * 3))
    with running(model, video, log := folder / "file.jsonl", options) as (process, others):
        process.wait()
    (start, *_, end), rounds = read_log(log), 3
    print(f"A file: {end['frames'] / (clock(end) - clock(start)):.0f} frames a second; {dict(others.answers)}")
    print(f"  {end['animals']} of {rounds * ANIMALS} animals, and {len(others.received)} decisions received")

    camera = Camera(packets, 60)
    with running(model, camera.address, log := folder / "camera.jsonl", options) as (process, others):
        while camera.rounds < 4 and process.poll() is None:
            time.sleep(0.05)
    end = read_log(log)[-1]
    delays = [1000 * (each["delay"] + came - clock(each)) for came, each in others.received]
    print(
        f"A camera: {end['frames']:,} frames, and {end['dropped']} dropped; {end['animals']} of {4 * ANIMALS} animals"
    )
    print(
        f"  From the decoded frame to the subscriber, ms at p50, p99 and most: {np.percentile(delays, [50, 99, 100])}"
    )


def allocated_mb(process: subprocess.Popen) -> float:
    """Libraries' pages are left out, since the system may take them back and so hide a leak."""
    sizes = dict(re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text()))
    return (int(sizes["RssAnon"]) + int(sizes["VmSwap"])) * 1024 / 1e6


def soak(model: Path, folder: Path, options: list[str], frames: int) -> None:
    camera, log = Camera(encoded_belt(512, 384, step=12), 120), folder / "soak.jsonl"
    with running(model, camera.address, log, [*options, "--keep", str(folder / "kept")]) as (process, others):

        def limit_files(size: int) -> None:
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

        faults = {
            "broker killed": (lambda: others.broker.kill(), others.start_broker),
            "camera cut": (lambda: setattr(camera, "cut", True), lambda: setattr(camera, "cut", False)),
            "disk full": (lambda: limit_files(log.stat().st_size + 100), lambda: limit_files(resource.RLIM_INFINITY)),
        }
        for tenth, fault in zip(range(1, 11), [*faults] * 3 + [None], strict=True):
            while others.state.get("frames", 0) < tenth * frames / 10 and process.poll() is None:
                time.sleep(0.1)
            print(f"{others.state['frames']:>7,} frames: {allocated_mb(process):.1f} MB; next: {fault}", flush=True)
            for action, seconds in zip(faults.get(fault, ()), (10, 0), strict=False):
                action()
                time.sleep(seconds)
    events, tracks = read_log(log), [each["track"] for each in read_log(log, "animal")]
    decisions = read_log(log, "decision")
    told = {each["track"] for _, each in others.received} | {each["track"] for each in read_log(log, "undelivered")}
    print(f"{dict(Counter(each['event'] for each in events))}\n{events[-1]}")
    print(f"About {camera.rounds * ANIMALS:.0f} animals went by, some of them while the camera was cut")
    print(f"Animals in the totals but not the log: {events[-1]['animals'] - len(tracks)}")
    print(f"Animals logged twice: {len(tracks) - len(set(tracks))}")
    print(f"Decisions missing from the log: {events[-1]['decisions'] - len({each['sequence'] for each in decisions})}")
    print(f"Decisions neither received nor logged as undelivered: {len({each['track'] for each in decisions} - told)}")
    stale = sum(came > datetime.fromisoformat(each["expires"]).timestamp() for came, each in others.received)
    print(f"Decisions received after they expired: {stale}")
    print(f"Doubts: {dict(Counter(each['message'][:40] for each in read_log(log, 'uncertain')))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("speed", "soak"))
    parser.add_argument("model", type=Path)
    parser.add_argument("--frames", type=int, default=100_000, help="to process in the soak")
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.what == "speed":
            speed(args.model, Path(folder), options)
        else:
            soak(args.model, Path(folder), options, args.frames)


if __name__ == "__main__":
    main()
