"""The line's outputs, against mosquitto, mbpoll and Chromium on loopback."""

import csv
import getpass
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from crayfish_mm.animals.record import Animal
from crayfish_mm.cli import main
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.data.formats import read_dataset
from crayfish_mm.inference.stream import TrackedFrame
from crayfish_mm.labelling.video_frames import write_frames
from crayfish_mm.line.keep import FrameKeeper
from crayfish_mm.line.log import EventLog
from crayfish_mm.line.modbus import ModbusOutput
from crayfish_mm.line.mqtt import MqttOutput
from crayfish_mm.line.state import LineState
from crayfish_mm.line.web import WebOutput
from crayfish_mm.runtime.frames import VideoFrame
from crayfish_mm.runtime.sources import LiveSource
from crayfish_mm.runtime.video import Fault
from tests.inference.test_animals import result
from tests.inference.test_results import disk_holding
from tests.streams import picture, write_red_finder, write_video

CROSSING = [*range(-20, 160, 10), *[None] * 20]


@pytest.fixture(autouse=True)
def _line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_red_finder(tmp_path / "red.onnx")
    write_video(tmp_path / "belt.mp4", CROSSING * 2)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def port():
    return free_port()


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(f"needs {name}")


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def broker(port, settings=""):
    """Yields the messages that a subscriber gets, as they come. `settings` may add other listeners."""
    Path("broker.conf").write_text(
        f"user {getpass.getuser()}\nper_listener_settings true\n"
        f"listener {port} 127.0.0.1\nallow_anonymous true\n{settings}"
    )
    with subprocess.Popen([program("mosquitto"), "-c", "broker.conf"], stderr=subprocess.DEVNULL) as process:
        client, messages, subscribed = Client(CallbackAPIVersion.VERSION2), [], []
        client.on_message = lambda _client, _data, message: messages.append(
            (message.topic, json.loads(message.payload))
        )
        client.on_subscribe = lambda *_: subscribed.append(True)
        try:
            wait_for(lambda: listens(port))
            client.connect("127.0.0.1", port)
            client.subscribe("belt/#", 1)
            client.loop_start()
            wait_for(lambda: subscribed)
            yield messages
        finally:
            client.disconnect()
            client.loop_stop()
            process.kill()


def decision(track, seconds):
    expires = datetime.fromtimestamp(time.time() + seconds, UTC).isoformat()
    measures = dict(length=81.26, position=[80, 50], heading=None, speed=100, arrival=1, delay=0)
    return dict(event="decision", track=track, sequence=track, lane_number=3, late=False, expires=expires, **measures)


def test_settings_rules_and_a_region_give_decisions_over_mqtt_and_rows_in_csv(port):
    Path("lanes.yaml").write_text("lanes: {=sure: 4}\nrules:\n  - {lane: =sure, score: {min: 0.5}}\n")
    Path("line.yaml").write_text("trigger: 0.9\ngate: 900\nrules: lanes.yaml\nregion: [20, 16, 160, 96]\nout: a.csv\n")
    with broker(port) as messages:
        options = ["--settings", "line.yaml", "--trigger", "0.5", "--mqtt", f"mqtt://127.0.0.1:{port}/belt"]
        assert main(["stream", "red.onnx", "belt.mp4", *options, "--zoom", "1"]) == 0
        wait_for(lambda: ("belt/status", {"event": "offline"}) in messages)
    decisions = [event for topic, event in messages if topic == "belt"]
    assert [(each["track"], each["frame"], each["lane_number"]) for each in decisions] == [(1, 10, 4), (2, 48, 4)]
    assert decisions[0]["box"] == pytest.approx([80, 40, 109, 59], abs=2)
    with Path("a.csv").open(encoding="utf-8-sig") as file:
        assert [(row["event"], row["lane"]) for row in csv.DictReader(file)] == [("animal", "'=sure")] * 2


def test_a_broker_that_comes_back_gets_no_stale_decision(port):
    with MqttOutput(f"mqtt://127.0.0.1:{port}/belt") as output:
        output(decision(1, 0))
        with broker(port) as messages:
            wait_for(lambda: not output.problem)
            output(decision(2, 60))
            wait_for(lambda: any(topic == "belt" for topic, _ in messages))
    assert [event["track"] for topic, event in messages if topic == "belt"] == [2]
    assert [values["track"] for kind, values in output.notices if kind == "undelivered"] == [1]


@pytest.mark.parametrize(
    ("password", "trusted", "problem"),
    [("right", True, None), ("wrong", True, "Not authorized"), ("right", False, "CERTIFICATE_VERIFY_FAILED")],
)
def test_tls_and_credentials_come_from_the_environment(port, monkeypatch, password, trusted, problem):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=broker -addext"
    subprocess.run([program("openssl"), *request.split(), "subjectAltName=IP:127.0.0.1"], capture_output=True)
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", "users", "line", "right"], check=True)
    for name, value in dict(USERNAME="line", PASSWORD=password, CA="cert.pem" * trusted).items():
        monkeypatch.setenv(f"CRAYFISH_MQTT_{name}", value)
    secure = free_port()
    settings = f"listener {secure} 127.0.0.1\ncertfile cert.pem\nkeyfile key.pem\npassword_file users\n"
    with broker(port, settings) as messages, MqttOutput(f"mqtts://127.0.0.1:{secure}/belt") as output:
        if problem:
            assert problem in output.problem
        else:
            output(decision(1, 60))
            wait_for(lambda: [event["track"] for topic, event in messages if topic == "belt"] == [1])


def test_the_broker_announces_a_line_that_is_killed(port):
    code = f"from crayfish_mm.line.mqtt import MqttOutput\nwith MqttOutput('mqtt://127.0.0.1:{port}/belt'): input()"
    with broker(port) as messages, subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as process:
        wait_for(lambda: messages)
        process.kill()
        wait_for(lambda: len(messages) == 2)
    assert messages == [("belt/status", {"event": "online"}), ("belt/status", {"event": "offline"})]


def test_doubtful_frames_are_kept_as_pre_labels_up_to_the_limit():
    found = result(["shrimp"], (0, [30, 30, 60, 50]))
    vars(found)["animals"] = [replace(found.animals[0], doubts=("partly hidden",))]
    for track in range(1, 5):  # Each is a new start of the line.
        with FrameKeeper(Path("kept"), most=2) as keeper:
            pixels = np.full((found.height, found.width, 3), 40 * track, np.uint8)
            keeper(TrackedFrame(VideoFrame(pixels, track, 0), 0j, found, [track]))
    records = read_dataset(Path("kept")).records
    assert [(record.model_made, len(record.instances)) for record in records] == [(True, 1)] * 2


def test_a_plc_reads_fresh_decisions_and_cannot_write(port):
    poll = [program("mbpoll"), "-1", "-0", "-p", str(port), "-r", "0"]
    with ModbusOutput(str(port), LineState()) as output:
        output(decision(1, 0))
        output(decision(2, 60))
        assert subprocess.run([*poll, "127.0.0.1", "5"], capture_output=True).returncode
        text = subprocess.run([*poll, "-c", "106", "127.0.0.1"], capture_output=True, text=True).stdout
    words = list(map(int, re.findall(r"\]:\s+(\d+)", text)))
    assert (len(words), words[2], words[10:13], words[16], words[22:25]) == (106, 2, [2, 1, 3], 813, [1, 0, 0])
    assert 50_000 < words[13] <= 60_000


def test_the_page_shows_counts_and_alarms_as_text(port, tmp_path):
    state, address, get = LineState(), f"http://127.0.0.1:{port}", build_opener(ProxyHandler({})).open
    state.on_event({"event": "animal", "grade": "<i>large</i>"})
    state.on_event({"event": "error", "lost": True, "message": "only a frozen picture for over 5 s"})
    browser = [
        program("chromium"),
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--no-proxy-server",
    ]
    with WebOutput(str(port), state):
        assert b"crayfish_animals_total 1.0" in get(f"{address}/metrics").read()
        with pytest.raises(HTTPError, match="503"):
            get(f"{address}/health")
        options = [f"--user-data-dir={tmp_path}/browser", "--virtual-time-budget=2500", "--dump-dom", address]
        page = subprocess.run([*browser, *options], capture_output=True, text=True, timeout=90).stdout
    assert '&lt;i&gt;large&lt;/i&gt;</td><td class="">1</td>' in page
    assert '<div class="">The camera\'s picture is frozen</div>' in page


def test_a_full_disk_loses_no_line_unannounced(tmp_path, monkeypatch):
    monkeypatch.setattr("crayfish_mm.line.log._MOST_HELD", 1000)
    events = [dict(event="animal", frame=n, time=0, clock="") for n in range(50)]
    with EventLog(tmp_path / "a.jsonl", Animal(box=(0, 0, 0, 0), score=0)) as log:
        with disk_holding(100):
            list(map(log, events[:-1]))
        log(events[-1])
    *kept, gap, last = map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())
    assert (kept, gap["lost"], last) == (events[: len(kept)], {"animal": 49 - len(kept)}, events[-1])
    full = pytest.raises(CrayfishError, match=r"b\.jsonl: cannot be written")
    with full, disk_holding(5), EventLog(tmp_path / "b.jsonl", Animal(box=(0, 0, 0, 0), score=0)) as log:
        log(events[0])


def test_a_frozen_camera_is_a_fault_until_its_picture_changes():
    def camera():
        for _ in range(500):
            time.sleep(0.01)
            yield picture(7), 0.0

    items = list(LiveSource("mock", camera, timeout=0.3, retries=1).read())
    assert items[-2:] == [Fault("only a frozen picture for over 0.3 s")] * 2
    assert [each.repeated for each in items[:-2]].count(False) == 1


def test_only_frames_that_differ_are_taken_from_a_video(tmp_path):
    video = write_video(tmp_path / "stops.mp4", [None] * 30 + [10] * 9 + [90] * 9)
    numbers = sorted(int(each.stem[-6:]) for each in write_frames(video, 50).iterdir())
    assert [sum(number >= start for number in numbers) for start in (0, 30, 39)] == [3, 2, 1]
