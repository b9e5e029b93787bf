"""Counts and decisions on a belt of boxes whose truth is known."""

import numpy as np
import pytest

from crayfish_mm.inference.stream import Stream
from crayfish_mm.line.trigger import Trigger
from crayfish_mm.runtime.frames import VideoFrame
from crayfish_mm.runtime.video import Fault
from tests.inference.test_animals import Script, result

SPEED, RATE = 24, 15
_rng = np.random.default_rng(0)
LEFTS = 700 + np.cumsum(_rng.integers(170, 260, 30))
TOPS, WIDTHS, HEIGHTS = _rng.integers(20, 280, 30), _rng.integers(80, 160, 30), _rng.integers(60, 160, 30)
FRAMES = int(LEFTS[-1] + 300) // SPEED


def view(step):
    if isinstance(boxes := step, int | str):
        frame = -99 if step == "covered" else step
        x1, x2 = ((each - frame * SPEED).clip(0, 640) for each in (LEFTS, LEFTS + WIDTHS))
        boxes = [box for box in np.c_[x1, TOPS, x2, TOPS + HEIGHTS].tolist() if box[2] - box[0] > 10]
    found = result(["shrimp"], *((0, box) for box in boxes))
    return type(found)(640, 480, found.classes, found.boxes, found.scores, found.class_ids, None)


def run(steps, **options):
    """Each step is a tick of the clock, with a frame's number or boxes, "covered", "fault", or None for no frame."""
    shown = [view(step) for step in steps if step not in (None, "fault")]
    script, events, blank = Script(shown), [], np.zeros((480, 640, 3), np.uint8)
    script.read = lambda: (
        Fault("cut") if step == "fault" else VideoFrame(blank + 90 * np.uint8(step == "covered"), tick, tick / RATE)
        for tick, step in enumerate(steps)
        if step is not None
    )
    end = Stream(script, script, events.append, trigger=Trigger(0.5, **options)).run()
    return [each for each in events if each["event"] == "decision"], end


def with_stops(frame):
    return [frame] * 9 + ["covered"] * 40 + [frame] * 9 if frame % 50 == 49 else [frame]


HALF = [frame if _rng.random() < 0.5 else None for frame in range(FRAMES)]
CASES = {
    "every sixth": [None if frame % 6 else frame for frame in range(FRAMES)],
    "half dropped": HALF,
    "half dropped, without times": [frame for frame in HALF if frame is not None],
    "stopped and covered": [step for frame in range(FRAMES) for step in with_stops(frame)],
    "outages": ["fault" if n % 50 == 42 else None if n % 50 > 42 else n for n in range(FRAMES)],
}


@pytest.mark.parametrize("case", CASES)
def test_thirty_animals_are_counted_and_decided_once(case):
    decisions, end = run(CASES[case])
    assert (end["animals"], len({each["track"] for each in decisions}), len(decisions)) == (30, 30, 30)


def test_a_decision_comes_as_the_animal_crosses_and_tells_its_arrival():
    decisions, end = run(range(FRAMES), gate=500)
    crossings = (LEFTS + WIDTHS / 2 - 320) / SPEED
    assert [each["frame"] for each in decisions] == pytest.approx(crossings + 0.5, abs=0.51)
    assert [each["arrival"] for each in decisions] == pytest.approx((crossings + 500 / SPEED) / RATE, abs=0.01)
    assert ({(each["lane"], each["speed"]) for each in decisions}, end["uncertain"]) == ({("accept", 360)}, 0)


def test_a_long_outage_makes_the_count_uncertain_and_decisions_late():
    decisions, end = run([None if 90 < frame < 150 else frame for frame in range(FRAMES)], gate=100)
    assert (end["uncertain"], end["animals"] < 30) == (1, True)
    assert {each["lane"] for each in decisions if each["late"]} == {"reject"}


@pytest.mark.parametrize(
    ("steps", "doubts"),
    [
        ([*range(FRAMES), *[[]] * 90], 0),
        ([*range(FRAMES), *["covered"] * 5, *[[]] * 20], 0),
        ([*range(FRAMES), *["covered"] * 90], 1),
        ([[], *["covered"] * 30], 1),
        ([*range(50), *[50] * 20, *["covered"] * 60, *range(FRAMES - 3, FRAMES)], 1),
    ],
    ids=["empty", "a hand passes", "empty, then covered", "before any animal", "it runs on under the cover"],
)
def test_a_covered_lens_is_not_taken_for_an_empty_belt(steps, doubts):
    assert run(steps)[1]["uncertain"] == doubts


def test_an_animal_that_crawls_before_the_belt_starts_gives_no_direction():
    crawl, ride = range(250, 450, 4), range(450, 0, -SPEED)
    decisions, end = run([[[x, 100, x + 150, 180]] for x in (*crawl, *ride)], gate=500)
    assert (end["animals"], [each["position"][0] for each in decisions]) == (1, [pytest.approx(300, abs=20)])
