"""How often a claw is wrongly called missing, and how often a lost one is reported, on synthetic crayfish.

    crayfish demo --work-dir demo
    python tools/benchmarks/claws.py stills demo/best.ckpt
    python tools/benchmarks/claws.py belt demo/best.ckpt

`stills` scores each animal of each picture, and `belt` the one line that `crayfish stream` writes for each animal. A
report is of the true animal nearest to it. The rule was tuned on seeds below 100, and the demo learns seed 0.
"""

import argparse
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from conveyor import reports_by_animal, streamed
from scipy.stats import binomtest

from crayfish_mm import Predictor
from crayfish_mm.data.sample.scenes import draw_scene

Case = tuple[int, Sequence[dict[str, Any]]]
"""A true animal's number of claws, and what was reported of it."""


def stills(predictor: Predictor, seed: int, pictures: int) -> Iterator[Case]:
    for index in range(pictures):
        scene = draw_scene(seed, index)
        middles = np.array([np.mean(animal.spine[[0, -1]]) for animal in scene.animals])
        reports: list[list[dict[str, Any]]] = [[] for _ in middles]
        for body in predictor(scene.pixels).animals:
            middle = complex(*np.reshape(body.box, (2, 2)).mean(axis=0))
            reports[np.abs(middles - middle).argmin()].append(body.to_dict())
        for animal, rows in zip(scene.animals, reports, strict=True):
            yield sum(part.label == "claw" for part in animal.parts), rows


def belt(model: Path, seeds: Sequence[int], animals: int) -> Iterator[Case]:
    for truth, lines in streamed(model, seeds, animals):
        reports = reports_by_animal(truth, lines)
        yield from ((animal["claws"], reports[index]) for index, animal in enumerate(truth))


def show(cases: Iterable[Case]) -> None:
    """An animal that was not found at all counts as not reported."""
    tally: Counter[Any] = Counter()
    doubts: Counter[str] = Counter()
    for claws, rows in cases:
        missing = max((row["missing_claws"] for row in rows), default=0)
        tally.update([claws, (claws, "too many" if missing > 2 - claws else "all" if missing == 2 - claws else "few")])
        doubts.update({doubt for row in rows for doubt in row["doubts"]})
    for claws, verdict, words in (
        (2, "too many", "Two claws, but one called missing"),
        (1, "all", "One claw, and reported so"),
        (1, "too many", "One claw, but both called missing"),
        (0, "all", "No claws, and reported so"),
    ):
        if total := tally[claws]:
            count = tally[claws, verdict]
            low, high = binomtest(count, total).proportion_ci()
            print(f"{words}: {count} of {total}, {count / total:.2%} (95% interval {low:.2%} to {high:.2%})")
    print(f"Animals with doubts: {dict(doubts.most_common())}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("stills", "belt"))
    parser.add_argument("model", type=Path)
    parser.add_argument("--seed", type=int, default=2000, help="each video takes the next")
    parser.add_argument("--pictures", type=int, default=2500)
    parser.add_argument("--conf", type=float, help="for the stills")
    parser.add_argument("--videos", type=int, default=60, help="of 40 animals each")
    args = parser.parse_args()
    if args.what == "stills":
        show(stills(Predictor(args.model, args.conf), args.seed, args.pictures))
    else:
        show(belt(args.model, range(args.seed, args.seed + args.videos), 40))


if __name__ == "__main__":
    main()
