"""Counting animals on a synthetic conveyor, and grouping the parts of overlapping synthetic animals.

    crayfish demo --work-dir demo
    python tools/benchmarks/conveyor.py count demo/best.ckpt
    python tools/benchmarks/conveyor.py parts demo/best.ckpt

`count` writes videos and runs `crayfish stream` on them; a sexing model gets animals seen from below. `parts` takes the
pictures of the still sample in which animals overlap, and the touching pairs on the belt, and scores only the animals
that overlap. A part that is marked doubtful, or given to no animal, counts as not right. The rules were tuned on seeds
below 100, and the demo learns seed 0.
"""

import argparse
import json
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from crayfish_mm import Predictor
from crayfish_mm.animals.measuring import animals_from_parts
from crayfish_mm.animals.parts import part_roles
from crayfish_mm.animals.record import Animal
from crayfish_mm.animals.sexing import SexRule
from crayfish_mm.cli import main as crayfish
from crayfish_mm.data.sample.conveyor import SPEED, draw_conveyor, touching, write_conveyor
from crayfish_mm.data.sample.labels import part_shapes
from crayfish_mm.data.sample.scenes import HEIGHT, WIDTH, Scene, draw_scene
from crayfish_mm.detection.shapes import pieces_to_rle

ROLES = part_roles(["cephalothorax", "abdomen", "claw", "walking_leg"])


def streamed(model: Path, seeds: Sequence[int], animals: int) -> Iterator[tuple[list[Any], list[Any]]]:
    """For each seed, the true animals and the lines that `crayfish stream` writes."""
    sexing = SexRule.for_card(Predictor(model).card) is not None
    for seed in seeds:
        with tempfile.TemporaryDirectory() as scratch:
            video, out = write_conveyor(Path(scratch), animals, seed, sexing), Path(scratch, "out.jsonl")
            crayfish(["stream", str(model), str(video), "--out", str(out)])
            truth = json.loads(video.with_suffix(".json").read_text())["animals"]
            yield truth, [json.loads(line) for line in out.read_text().splitlines()]


def reports_by_animal(truth: Sequence[Any], lines: Iterable[Any]) -> dict[int | None, list[Any]]:
    """The `animal` lines, by the index of the true animal nearest to each. Those near none are under None."""
    middles = np.array([np.mean([each["head"], each["tail"]], axis=0) for each in truth])
    reports = defaultdict(list)
    for line in lines:
        if line["event"] == "animal":
            shift = (line["frame"] * SPEED, 0)
            distances = np.linalg.norm(middles - np.reshape(line["box"], (2, 2)).mean(axis=0) - shift, axis=1)
            nearest = int(distances.argmin())
            reports[nearest if distances[nearest] < 0.4 * truth[nearest]["length"] else None].append(line)
    return reports


def count(runs: Iterable[tuple[list[Any], list[Any]]]) -> None:
    tally: Counter[str] = Counter()
    errors = defaultdict(list)
    for truth, lines in runs:
        reports = reports_by_animal(truth, lines)
        tally.update(fragments=sum(line["event"] == "fragment" for line in lines), spurious=len(reports[None]))
        for index, animal in enumerate(truth):
            times = ("missed", "once", "more than once")[min(len(reports[index]), 2)]
            tally.update(["animals", times, *(["touching", f"touching, {times}"] if animal["touching"] else [])])
            for line in reports[index][:1]:
                if animal["sex"]:
                    tally[f"sex {line['reason'] or ('right' if line['sex'] == animal['sex'] else 'wrong')}"] += 1
                    continue
                states = sorted(line[f"{side}_claw"] for side in ("left", "right"))
                tally[f"{animal['claws']} claws, reported {' and '.join(states)}"] += 1
                tally["with doubts"] += bool(line["doubts"])
                if not line["axis"]:
                    continue
                cut = np.add(line["axis"][1], (line["frame"] * SPEED, 0))
                errors["cut's middle"].append(np.linalg.norm(cut - animal["cut"]) / animal["length"])
                errors["length"].append(abs(line["length"] / animal["length"] - 1))
    print(f"Counted exactly once: {tally['once'] / tally['animals']:.1%}")
    show(tally, errors)


def overlapping(seed: int, pictures: int, belt: bool) -> Iterator[tuple[Scene, list[bool]]]:
    """Scenes, and which of their animals to score."""
    if belt:
        conveyor = draw_conveyor(round(pictures / 0.15), seed)
        for first in np.flatnonzero(touching(conveyor.animals))[::2]:
            left = round(np.mean([animal.spine[:2].real for animal in conveyor.animals[first : first + 2]]) - WIDTH / 2)
            near = range(max(first - 2, 0), min(first + 4, len(conveyor.animals)))
            animals = [conveyor.animals[index].moved(-left, 1) for index in near]
            yield Scene(conveyor.belt[:, left : left + WIDTH].copy(), animals), [0 <= i - first < 2 for i in near]
        return
    index = 0
    while pictures:
        scene, index = draw_scene(seed, index), index + 1
        if any(scored := touching(list(scene.animals))):
            pictures -= 1
            yield scene, scored


def score(
    bodies: Sequence[Animal],
    owners: Sequence[int],
    roles: Sequence[Any],
    scene: Scene,
    scored: Sequence[bool],
    into: Any,
) -> None:
    """`owners` is each instance's true animal, or -1. A body stands for the animal that its cephalothorax is from."""
    tally, errors = into
    given, doubtful = {}, {index for body in bodies for index in body.doubtful_parts}
    for body in bodies:
        animal = next((owners[index] for index in body.parts if roles[index] == "cephalothorax"), None)
        if animal is None:
            continue
        given |= dict.fromkeys(body.parts, animal)
        if animal >= 0 and scored[animal] and body.cut:
            true = scene.animals[animal]
            # How far the ends of the line are from the true line, which is square to the heading at the origin.
            ends = [abs(((complex(*end) - true.origin) / true.heading).real) for end in body.cut]
            errors["cut line"].append(np.mean(ends))
            errors["cut's middle"].append(abs((complex(*body.axis[1]) - true.origin) / true.heading))
            errors["length"].append(abs(body.length / np.abs(np.diff(true.spine)).sum() - 1))
            joints = np.array([part.joint for part in true.parts if part.label == "claw"] or [np.inf])
            for claw in (body.left_claw, body.right_claw):
                if claw.joint:
                    errors["claw joint"].append(np.abs(joints - complex(*claw.joint)).min() / abs(true.heading))
            tally["animals with a cut line"] += 1
    tally["animals"] += int(sum(scored))
    for index, owner in enumerate(owners):
        if owner >= 0 and scored[owner]:
            verdict = "doubtful" if index in doubtful else "no animal" if index not in given else "wrong"
            verdict = "right" if given.get(index) == owner else verdict
            tally.update(["parts", verdict, *([] if verdict == "right" else [f"{verdict}: {roles[index]}"])])


def parts(model: Path | None, seed: int, pictures: int, belt: bool) -> None:
    predictor = Predictor(model) if model else None
    scores: dict[str, Any] = defaultdict(lambda: (Counter(), defaultdict(list)))
    seconds = []
    for scene, scored in overlapping(seed, pictures, belt):
        shapes = defaultdict(list)
        for shape in part_shapes(scene):
            shapes[shape["group_id"], ROLES[shape["label"]], shape["animal"]].append([np.array(shape["points"])])
        _, roles, owners = zip(*shapes, strict=True)
        bodies = animals_from_parts(roles, [1.0] * len(roles), list(shapes.values()), WIDTH, HEIGHT)
        score(bodies, owners, roles, scene, scored, scores["True masks"])
        if predictor and len(result := predictor(scene.pixels)):
            # A predicted part is from the animal whose part of that kind it overlaps most, at IoU 0.25 or more.
            true_rles = [pieces_to_rle(pieces, HEIGHT, WIDTH) for pieces in shapes.values()]
            found = [ROLES[label] for label in result.labels]
            ious = coco_mask.iou(result.rles, true_rles, [0] * len(roles)) * np.equal.outer(found, roles)
            sources = np.where(ious.max(axis=1) >= 0.25, np.take(owners, ious.argmax(axis=1)), -1)
            result.pieces  # noqa: B018  Traced before the clock starts.
            start = time.perf_counter()
            bodies = result.animals
            seconds.append(time.perf_counter() - start)
            score(bodies, sources.tolist(), found, scene, scored, scores["Predicted masks"])
            scores["Predicted masks"][0]["match no true part"] += int((sources < 0).sum())
    for name, (tally, errors) in scores.items():
        print(f"{name}, {'belt' if belt else 'stills'}: {tally['right'] / tally['parts']:.1%} go to the right animal")
        show(tally, errors)
    if seconds:
        print(f"From outlines to animals: median {np.median(seconds) * 1000:.1f} ms a picture")


def show(tally: Counter[str], errors: dict[str, list[float]]) -> None:
    print(f"  {dict(sorted(tally.items()))}")
    for name, values in errors.items():
        median, worst = np.percentile(values, [50, 95], method="nearest")
        print(f"  {name}: median error {median:.2%} of body length, 95th percentile {worst:.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("count", "parts"))
    parser.add_argument("model", type=Path, nargs="?", help="without one, `parts` scores true masks only")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1000, 1006), help="`parts` takes the first")
    parser.add_argument("--animals", type=int, default=40, help="in each video")
    parser.add_argument("--pictures", type=int, default=100)
    args = parser.parse_args()
    if args.what == "count":
        count(streamed(args.model, args.seeds, args.animals))
    else:
        for belt in (False, True):
            parts(args.model, args.seeds[0], args.pictures, belt)


if __name__ == "__main__":
    main()
