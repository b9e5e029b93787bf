"""Animals through `predict` and `Stream`, from a stand-in predictor that reads its answers from a script."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from crayfish_mm.animals.measurer import Measurer
from crayfish_mm.animals.record import Animal
from crayfish_mm.animals.scale import Scale
from crayfish_mm.animals.sexing import SexRule
from crayfish_mm.detection.masks import CropMask
from crayfish_mm.detection.resize import ResizePlan
from crayfish_mm.inference.results import Result
from crayfish_mm.inference.stream import Stream
from crayfish_mm.runtime.frames import VideoFrame
from crayfish_mm.runtime.sources import Source
from crayfish_mm.workflows.predict import predict_sources
from tests.streams import card

PARTS = ["头胸部", "腹部", "螯足"]
FRAME = ResizePlan(640, 480, 640, 480)


def result(classes, *instances):
    """Each instance is a class's number and a box, which is also its mask."""
    boxes = np.float32([box for _, box in instances]).reshape(-1, 4)
    masks = [
        CropMask(np.pad(np.ones((y2 - y1, x2 - x1), np.uint8), 1), [x1 - 1, y1 - 1], 0.5, FRAME)
        for _, (x1, y1, x2, y2) in instances
    ]
    return Result(640, 480, classes, boxes, np.full(len(boxes), 0.9), np.int64([n for n, _ in instances]), masks)


def sexed(box, sex="undetermined", **known):
    """A sexing model's result, with its one animal ready."""
    found = result(["cray", "female", "male"])
    vars(found)["animals"] = [Animal(box=box, score=0.9, sex=sex, **known)]
    return found


def crayfish(x, y=200, tail=90, claw=True):
    parts = [(0, (x, y - 24, x + 100, y + 24)), (1, (x - tail, y - 20, x, y + 20))]
    return parts + [(2, (x + 62, y + 24, x + 182, y + 40))] * claw


class Script(Source):
    """Both the source and the predictor."""

    def __init__(self, results):
        super().__init__("script")
        self.results, self.card = list(results), card(results[0].classes)
        self.sex_rule = SexRule.for_card(self.card)
        self.measurer = Measurer(self.card.classes, sexes=bool(self.sex_rule))

    def load(self, path, for_overlay):
        return path

    def read(self):
        return (
            VideoFrame(np.zeros((480, 640, 3), np.uint8), number, number / 10) for number in range(len(self.results))
        )

    def time(self):
        return 0.0

    def __call__(self, image, mm_per_pixel=None, camera=None):
        if isinstance(answer := self.results.pop(0), Exception):
            raise answer
        if isinstance(image, Path):
            return replace(answer, source=image)
        return replace(answer, scale=Scale.uniform(mm_per_pixel)) if mm_per_pixel else answer


def streamed(results, **options):
    script, events = Script(results), []
    end = Stream(script, script, events.append, **options).run()
    return [event for event in events if "track" in event], end


def test_predict_writes_a_row_per_animal(tmp_path):
    Image.new("RGB", (640, 480)).save(tmp_path / "=a.png")
    script = Script([replace(result(PARTS, *crayfish(200), (1, (400, 400, 490, 440))), scale=Scale.uniform(0.5))])
    summary = predict_sources(script, [tmp_path / "=a.png"], tmp_path, ["csv", "jsonl", "overlay"])
    assert summary["animals"] == {"found": 2, "doubtful": 1, "missing_claws": 1}
    with (tmp_path / "animals.csv").open(encoding="utf-8-sig") as file:
        whole, half = csv.DictReader(file)
    assert [whole[key] for key in ("animal", "unit", "left_claw", "parts")] == ["'=a.png#1", "mm", "missing", "0; 1; 2"]
    numbers = [float(whole[key]) for key in ("length", "cut_x", "cut_y", "head_x", "tail_x")]
    assert numbers == pytest.approx([95, 200, 200, 300, 110], abs=1)
    assert (half["doubts"], half["cut_x"], half["length"]) == ("no cephalothorax", "", "")
    first = json.loads((tmp_path / "animals.jsonl").read_text().splitlines()[0])
    assert np.ravel(first["cut"]) == pytest.approx([200, 176, 200, 224], abs=1)
    red, green, _ = Image.open(tmp_path / "overlays" / "=a.jpg").getpixel((200, 212))
    assert red > green + 80


def test_whole_animals_get_rows_too(tmp_path):
    Image.new("RGB", (640, 480)).save(tmp_path / "a.png")
    found = result(["shrimp"], (0, (20, 50, 100, 54)), (0, (20, 50, 72, 54)), (0, (0, 200, 60, 204)))
    script = Script([replace(found, scale=Scale.uniform(0.5))])
    summary = predict_sources(script, [tmp_path / "a.png"], tmp_path, ["csv"])
    assert summary["animals"] == {"found": 2, "doubtful": 1}
    with (tmp_path / "animals.csv").open(encoding="utf-8-sig") as file:
        whole, cut_off = csv.DictReader(file)
    assert (whole["label"], whole["unit"], whole["doubts"], cut_off["doubts"]) == ("shrimp", "mm", "", "at the edge")
    assert (float(whole["length"]), float(whole["area"])) == pytest.approx((40, 80), rel=0.02)


def test_neighbours_keep_their_tracks_through_misses_and_one_bad_view_decides_nothing():
    frames = []
    for step in range(18):
        x = 100 + 18 * step
        first = [] if step in (6, 7, 8) else crayfish(x, tail=60 if step == 3 else 90, claw=step % 4 != 0)
        frames.append(result(PARTS, *first, *crayfish(x + 10, 290, tail=100, claw=False)))
    frames[4] = result(PARTS, *crayfish(172), *crayfish(182, 290, 100, False), (0, (500, 400, 600, 448)))
    found, end = streamed([*frames, *[result(PARTS)] * 20], mm_per_pixel=0.5)
    found.sort(key=lambda each: each["views"])
    assert [(each["views"], each["right_claw"], round(each["length"])) for each in found] == [
        (15, "present", 95),
        (18, "missing", 100),
    ]
    assert (end["animals"], end["strays"]) == (2, 1)


def test_a_loose_abdomen_is_a_fragment():
    found, end = streamed([result(PARTS, (1, (x, 100, x + 90, 140))) for x in range(50, 150, 20)])
    assert ([each["event"] for each in found], end["animals"]) == (["fragment"], 0)


@pytest.mark.parametrize(
    ("views", "answer"),
    [
        ([(0, 0), (0.9, 0), (0.3, 0), (0, 0)], ("female", None)),
        ([(0.3, 0)] * 30, ("undetermined", "weak evidence")),
        ([(0.9, 0)] * 30 + [(0, 0.8)], ("undetermined", "views disagree")),
    ],
)
def test_the_views_of_a_track_give_one_sex(views, answer):
    frames = []
    for step, (female, male) in enumerate(views):
        answer_of_view = dict(reason="weak evidence")
        if max(female, male) > 0.5:
            answer_of_view = dict(sex="female" if female else "male", confidence=female + male)
        frames.append(sexed((20 + 9 * step, 100, 220 + 9 * step, 300), female=female, male=male, **answer_of_view))
    (found,), end = streamed(frames)
    assert ((found["sex"], found["reason"]), end["sex_ratio"][answer[0]]) == (answer, 1)


def test_a_gonad_seen_only_at_the_edge_still_decides():
    seen = sexed(
        (90, 0, 300, 300), "male", confidence=0.8, male=0.8, gonad=(190, 140, 210, 160), doubts=("at the edge",)
    )
    (found,), _ = streamed([seen, seen, sexed((90, 20, 300, 300), reason="no gonad")])
    assert (found["sex"], found["doubts"]) == ("male", ["at the edge"])


def test_plain_objects_are_measured_and_a_crash_loses_none():
    frames = [result(["shrimp"], (0, (x, 50, x + 80, 54)), (0, (x, 50, x + 52, 54))) for x in (20, 40, 60)]
    script, events = Script([*frames, MemoryError()]), []
    with pytest.raises(MemoryError):
        Stream(script, script, events.append, mm_per_pixel=0.5).run()
    *_, animal, end = events
    assert (animal["label"], end["animals"], end["reason"]) == ("shrimp", 1, "failed")
    assert (animal["length"], animal["area"]) == pytest.approx((40, 80), rel=0.02)
