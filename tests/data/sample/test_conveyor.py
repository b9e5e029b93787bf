import json

import cv2
import numpy as np

from crayfish_mm.cli import main


def test_the_video_shows_what_its_truth_says(tmp_path):
    arguments = ["data", "sample", "--video", "--animals", "7", "--seed", "21", "--out", str(tmp_path)]
    assert main(arguments) == 0
    truth = json.loads((tmp_path / "conveyor.json").read_text())
    video = cv2.VideoCapture(str(tmp_path / "conveyor.mp4"))
    frames = [video.retrieve()[1].astype(int) for _ in iter(video.grab, False)]
    belt = np.median(frames[0], axis=(0, 1))
    assert sum(animal["touching"] for animal in truth["animals"]) == 2
    for animal in truth["animals"]:
        x, y = np.round(animal["cut"]).astype(int) - (animal["frame"] * truth["speed"], 0)
        assert abs(frames[animal["frame"]][y - 4 : y + 4, x - 4 : x + 4].mean(axis=(0, 1)) - belt).max() > 50
    assert all((abs(frame - belt).max(axis=2) > 80).mean() < 0.005 for frame in (frames[0], frames[-1]))
    assert main(arguments) == 2
