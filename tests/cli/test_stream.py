"""`crayfish stream`, with an ONNX model that finds a red block."""

import json
import signal
import subprocess
import sys

import cv2
import pytest

from crayfish_mm.cli import main
from tests.streams import PASSWORD, rtsp_camera, write_red_finder, write_video

WITHOUT_TORCH = """
import sys

class Absent:
    def find_spec(self, name, *_):
        if name in ("torch", "mmengine", "lightning", "mmcv", "mmdet"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent())
from crayfish_mm.cli import main
sys.exit(main())
"""
CROSSING = [*range(-20, 160, 10), *[None] * 20]


@pytest.fixture(autouse=True)
def _line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_red_finder(tmp_path / "red.onnx")
    write_video(tmp_path / "belt.mp4", [*CROSSING, *CROSSING, 5, 15, 25, 35])


def events(text, kind=None):
    return [event for event in map(json.loads, text.splitlines()) if kind in (None, event["event"])]


def test_each_animal_is_reported_once(tmp_path, capsys):
    assert main(["stream", "red.onnx", "belt.mp4", "--video", "seen.mp4", "--every-frame"]) == 0
    text = capsys.readouterr().out
    animals = events(text, "animal")
    spans = [(each["track"], each["first_frame"], each["last_frame"], each["cut_short"]) for each in animals]
    assert spans == [(1, 0, 17, False), (2, 38, 55, False), (3, 76, 79, True)]
    assert animals[0]["time"] == pytest.approx(animals[0]["frame"] / 10)
    assert animals[0]["box"] == pytest.approx([CROSSING[animals[0]["frame"]], 40, animals[0]["box"][0] + 29, 59], abs=1)
    assert [each["frame"] for each in events(text, "frame")] == list(range(80))
    assert {key: events(text)[-1][key] for key in ("event", "reason", "frames", "animals")} == dict(
        event="end", reason="finished", frames=80, animals=3
    )
    video = cv2.VideoCapture("seen.mp4")
    assert sum(1 for _ in iter(video.grab, False)) == 80


def test_an_existing_log_is_kept(tmp_path, capsys):
    arguments, log = ["stream", "red.onnx", "belt.mp4", "--out", "log.jsonl"], tmp_path / "log.jsonl"
    assert main(arguments) == 0
    log.write_text(torn := log.read_text()[:-9])
    assert (main(arguments), log.read_text()) == (2, torn)
    assert "--append" in capsys.readouterr().err
    assert main([*arguments, "--append"]) == 0
    assert len(events(log.read_text().removeprefix(torn + "\n"), "animal")) == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("red.onnx belt.mp4 --out belt.mp4 --append", "would spoil"),
        ("red.onnx belt.mp4 --video belt.mp4", "already exists"),
        ("red.onnx belt.mp4 --video a.gif", "must end in"),
        ("red.onnx belt.mp4 --out .", "is a folder"),
        ("red.onnx belt.mp4 --mm-per-pixel nan", "above 0"),
        ("red.onnx belt.mp4 --timeout 0", "above 0"),
        ("red.onnx rtsp:/admin:{0}@{1}/a", "must start like"),
        ("red.onnx admin:{0}@{1}/a", "must start like"),
        ("rtsp://admin:{0}@{1}/a red.onnx", "MODEL and then"),
        ("red.onnx belt.mp4 rtsp://admin:{0}@{1}/a", "one SOURCE"),
        ("red.onnx rtsp://nobody:{0}@{1}/a?pwd={0}", "401 Unauthorized"),
        ("red.onnx rtps://admin:{0}@{1}/a --retries 0", "Protocol not found"),
    ],
)
def test_mistakes_are_named_and_passwords_are_not(arguments, cause, capfd):
    with rtsp_camera() as host:
        assert main(["stream", *arguments.format(PASSWORD, host).split()]) == 2
    printed = capfd.readouterr()
    assert cause in printed.err
    assert PASSWORD not in printed.err + printed.out


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 0)])
def test_a_signal_loses_no_line_and_torch_is_not_needed(stop, status):
    with rtsp_camera("end") as host:
        address = f"rtsp://admin:{PASSWORD}@{host}/belt"
        command = [sys.executable, "-c", WITHOUT_TORCH, "stream", "red.onnx", address, "--every-frame"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            text = ""
            for line in process.stdout:
                text += line
                if text.partition('"reconnected"')[2].count('"in_view"') == 5:
                    break
            process.send_signal(stop)
            text, errors = text + process.stdout.read(), process.stderr.read()
    kinds = [event["event"] for event in events(text) if event["event"] not in ("frame", "status")]
    assert kinds == ["start", "error", "reconnected", "animal", "end"], errors
    assert (process.returncode, events(text)[-1]["reason"]) == (status, "stopped")
    assert PASSWORD not in text + errors
