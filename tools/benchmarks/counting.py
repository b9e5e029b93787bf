"""Counting and deciding on synthetic conveyors, in hard conditions.

    python tools/benchmarks/counting.py MODEL D [--seeds 2000 ...] [--animals 125] [--peer-python PEER]

The model runs once on each drawn frame, and its answers are kept in the folder D. Each condition then plays them to a
`Stream`, leaving out frames where it says so. The peer, supervision's ByteTrack and LineZone, gets the same boxes.
The tracker was tuned on seeds below 2000.
"""

import argparse
import json
import pickle
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from crayfish_mm import Predictor
from crayfish_mm.data.sample.backgrounds import photograph
from crayfish_mm.data.sample.conveyor import CONDITIONS, FRAME_RATE, SPEED, draw_conveyor
from crayfish_mm.data.sample.scenes import HEIGHT, WIDTH
from crayfish_mm.inference.stream import Stream
from crayfish_mm.inference.zoom import SteadyZoom
from crayfish_mm.line.trigger import Trigger
from crayfish_mm.runtime.frames import VideoFrame
from crayfish_mm.runtime.sources import Feed, Source
from crayfish_mm.runtime.video import Fault

CASES = ("ordinary", "every sixth", "half dropped", "half dropped, no times", "stopped and covered", "outages")
GATE = 400  # Pixels after the trigger.
EVERY = 45  # Frames from one stop or outage to the next: five for each 30 animals.


def detect(predictor: Predictor, seed: int, count: int, condition: str | None) -> dict[str, Any]:
    conveyor, camera = draw_conveyor(count, seed, conditions=[condition] if condition else []), SteadyZoom()

    def answer(pixels: np.ndarray) -> Any:
        result = predictor(pixels, camera=camera)
        light = replace(result, masks=None, evidence=None, measurer=None, source=None)
        vars(light)["animals"] = result.animals
        return light

    found = {"frames": [answer(pixels) for pixels in conveyor.frames()], "lefts": conveyor.lefts, "stops": {}}
    rng = np.random.default_rng(seed)
    for number in range(EVERY // 2, len(conveyor.lefts), EVERY) if not condition else ():
        still = conveyor.belt[:, number * SPEED : number * SPEED + WIDTH]
        cover = np.full_like(still, rng.integers(20, 220, 3))
        found["stops"][number] = [answer(photograph(each, rng)) for each in (still, still, still, cover)]
    near = [
        range(max(each["frame"] - 90, 0), min(each["frame"] + 90, len(conveyor.lefts))) for each in conveyor.truth()
    ]
    ends = [{n: conveyor.spine(index, n)[[0, -1]].mean() for n in frames} for index, frames in enumerate(near)]
    return found | {"middles": ends}


def script(found: dict[str, Any], case: str, rng: np.random.Generator) -> Iterator[tuple[int, float, Any]]:
    """The number of the drawn frame, its time, and the model's answer. None stands for a camera's fault."""
    extra = kept = 0
    outage = range(0)
    for number, result in enumerate(found["frames"]):
        if case == "outages" and number % EVERY == EVERY // 2:
            outage = range(number, number + rng.integers(3, 13))
            yield number, 0, None
        dropped = rng.random() < 0.5 if case.startswith("half") else number % 6 and case == "every sixth"
        if not dropped and number not in outage:
            yield number, ((kept := kept + 1) if "no times" in case else number + extra) / FRAME_RATE, result
        if case == "stopped and covered" and number in found["stops"]:
            *stills, cover = found["stops"][number]
            for result in [*stills * rng.integers(0, 6), *[cover] * rng.integers(10, 60), *stills * 3]:
                yield number, (number + (extra := extra + 1)) / FRAME_RATE, result


class Replay(Source):
    """Both the source and the predictor of a `Stream`."""

    def __init__(self, predictor: Predictor, steps: list[tuple[int, float, Any]]) -> None:
        super().__init__("replay")
        self.card, self.measurer, self.sex_rule = predictor.card, predictor.measurer, predictor.sex_rule
        self._steps, self._results = steps, (result for *_, result in steps if result is not None)

    def read(self) -> Feed:
        blank = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
        return (Fault("cut") if result is None else VideoFrame(blank, *when) for *when, result in self._steps)

    def time(self) -> float:
        return 0

    def __call__(self, *_: object, **__: object) -> Any:
        return next(self._results)


def owner(found: dict[str, Any], frame: int, box: list[float]) -> int | None:
    centre = complex(box[0] + box[2], box[1] + box[3]) / 2
    distances = [abs(middles.get(frame, np.inf) - centre) for middles in found["middles"]]
    return int(np.argmin(distances)) if min(distances) < 90 else None


def tally(found: dict[str, Any], reports: list[tuple[int, list[float]]]) -> Counter[str]:
    times = Counter(owner(found, *report) for report in reports)
    counts = Counter(("missed", "once", "twice")[min(times[index], 2)] for index in range(len(found["middles"])))
    return counts + Counter(spurious=times[None], counted=len(reports))


def ours(predictor: Predictor, found: dict[str, Any], steps: list[Any], errors: list[float]) -> Counter[str]:
    replay, events = Replay(predictor, steps), []
    end = Stream(replay, replay, events.append, trigger=Trigger(0.5, GATE)).run()
    animals, decisions = ([each for each in events if each["event"] == kind] for kind in ("animal", "decision"))
    for each in decisions:
        index = owner(found, each["frame"], each["box"])
        if index is not None and each["arrival"] is not None:  # The truth holds for a belt of steady speed.
            to_go = found["middles"][index][each["frame"]].real - (WIDTH / 2 - GATE)
            errors.append(abs((each["arrival"] - each["time"]) * FRAME_RATE - to_go / SPEED))
    one_each = sorted(each["track"] for each in animals) == sorted(each["track"] for each in decisions)
    extras = Counter(uncertain=end["uncertain"], without_one_decision=not one_each)
    return tally(found, [(each["frame"], each["box"]) for each in animals]) + extras


def peer(python: str, found: dict[str, Any], steps: list[Any]) -> Counter[str]:
    frames = [(n, [[*each.box, each.score] for each in result.animals]) for n, _, result in steps if result is not None]
    command = [python, str(Path(__file__).with_name("counting_peer.py")), *map(str, (WIDTH, HEIGHT, FRAME_RATE))]
    done = subprocess.run(command, input=json.dumps(frames), stdout=subprocess.PIPE, text=True, check=True)
    return tally(found, json.loads(done.stdout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path, metavar="D")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(2000, 2008))
    parser.add_argument("--animals", type=int, default=125, help="for each seed")
    parser.add_argument("--cases", nargs="+", default=[*CASES, *CONDITIONS], choices=[*CASES, *CONDITIONS])
    parser.add_argument("--threads", type=int)
    parser.add_argument("--only-detect", action="store_true")
    parser.add_argument("--peer-python", help="an interpreter that has supervision 0.26 and a NumPy before 2.5")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    predictor = Predictor(args.model, threads=args.threads)
    for case in args.cases:
        condition, totals, theirs, errors = case if case in CONDITIONS else None, Counter(), Counter(), []
        for seed in args.seeds:
            if not (file := args.folder / f"{condition}-{seed}-{args.animals}.pickle").exists():
                file.write_bytes(pickle.dumps(detect(predictor, seed, args.animals, condition)))
            if not args.only_detect:
                found = pickle.loads(file.read_bytes())
                steps = list(script(found, case, np.random.default_rng(seed)))
                totals += ours(predictor, found, steps, errors)
                theirs += peer(args.peer_python, found, steps) if args.peer_python else Counter()
        print(f"{case}: {dict(totals)}" + f"; the peer: {dict(theirs)}" * bool(theirs))
        if errors and case not in ("uneven", "stopped and covered", "half dropped, no times"):
            print(f"  Arrival's error in frames, p50, p99 and most: {np.percentile(errors, [50, 99, 100]).round(2)}")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
