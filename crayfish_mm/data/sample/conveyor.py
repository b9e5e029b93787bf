"""A synthetic conveyor video with known truth. The belt moves from right to left."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import shapely
from shapely.affinity import translate

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import write_json
from crayfish_mm.common.images import Pixels
from crayfish_mm.common.staging import move_together, staging
from crayfish_mm.data.sample.anatomy import Crayfish, assemble, random_pose, with_gonad
from crayfish_mm.data.sample.backgrounds import photograph, random_background
from crayfish_mm.data.sample.crawling import Crawler
from crayfish_mm.data.sample.painting import paint, random_coat, random_light
from crayfish_mm.data.sample.scenes import HEIGHT, WIDTH
from crayfish_mm.runtime.video import VideoWriter

FRAME_RATE = 15
SPEED = 24
"""Pixels a frame."""

CONDITIONS = ("crawling", "heaps", "blur", "uneven", "plain")
"""What can make it harder: animals that crawl and turn, heaps of three, motion blur, changing speed, no texture."""

_TOUCHING = 0.3
_LENGTHS = (190, 235)
_STEP = 6
_MOST = 1000  # The whole belt is one picture in memory.
_EXPOSURE = 0.4  # With blur, the share of a frame's time for which the shutter is open.


@dataclass(frozen=True)
class Conveyor:
    """`animals` are in the frame of `belt`, each on top of those before it. With `crawlers`, it shows none of them."""

    seed: int
    belt: Pixels
    animals: list[Crayfish]
    conditions: Collection[str] = ()
    crawlers: tuple[Crawler, ...] = ()

    @cached_property
    def lefts(self) -> list[int]:
        """The x on the belt at which each frame starts."""
        end = self.belt.shape[1] - WIDTH
        if "uneven" not in self.conditions:
            return list(range(0, end + 1, SPEED))
        rng, lefts, speed = np.random.default_rng([self.seed, 2]), [0], float(SPEED)
        while lefts[-1] <= end:  # It takes a few frames to reach each new speed, which may be a stop.
            wanted = SPEED * rng.choice([0, 0.5, 1, 1.5, 2.5])
            for _ in range(rng.integers(5, 30)):
                speed += np.clip(wanted - speed, -SPEED / 3, SPEED / 3)
                lefts.append(lefts[-1] + round(speed))
        return [left for left in lefts if left <= end]

    def frames(self) -> Iterator[Pixels]:
        """Each with its own flicker and grain."""
        rng = np.random.default_rng([self.seed, 1])
        for number, left in enumerate(self.lefts):
            pixels = self.belt[:, left : left + WIDTH].copy()
            for crawler in self.crawlers:
                crawler.draw(pixels, left, number)
            if "blur" in self.conditions:
                smear = round(_EXPOSURE * (left - self.lefts[max(number - 1, 0)]))
                pixels = np.asarray(cv2.blur(pixels, (smear | 1, 1)))
            yield photograph(pixels, rng)

    def spine(self, animal: int, frame: int) -> np.ndarray:
        """Where that animal's spine lies in that frame's picture."""
        points = self.animals[animal].spine
        return (self.crawlers[animal].place(points, frame) if self.crawlers else points) - self.lefts[frame]

    def truth(self) -> list[dict[str, Any]]:
        """Each animal, with points in pixels of the belt."""
        records = []
        for number, (animal, touches) in enumerate(zip(self.animals, touching(self.animals), strict=True), 1):
            labels = [part.label for part in animal.parts]
            points = {"head": animal.spine[0], "cut": animal.origin, "tail": animal.spine[-1]}
            records.append(
                {
                    "animal": number,
                    "frame": _middle_frame(self.lefts, animal),
                    "touching": touches,
                    "length": round(float(np.abs(np.diff(animal.spine)).sum()), 1),
                    "claws": labels.count("claw"),
                    "sex": labels[-1] if labels[-1] in ("female", "male") else None,
                    **{name: [round(point.real, 1), round(point.imag, 1)] for name, point in points.items()},
                }
            )
        return records


def write_conveyor(
    out: Path, animals: int = 20, seed: int = 0, sex: bool = False, conditions: Collection[str] = ()
) -> Path:
    """Write `conveyor.mp4` and its truth, `conveyor.json`, into the folder `out`, and return the video's path."""
    video, truth = out / "conveyor.mp4", out / "conveyor.json"
    if video.exists() or truth.exists():
        raise CrayfishError(f"{out}: already has {video.name} or {truth.name}; give another folder")
    conveyor = draw_conveyor(animals, seed, sex, conditions)
    about = (
        "Synthetic crayfish, drawn by crayfish_mm. Points are pixels of the belt: in frame n, subtract lefts[n] "
        "from x. An animal's frame is the one in which it passes the middle, and its points are those of that frame."
    )
    with staging(out) as work:
        with VideoWriter(work / video.name, FRAME_RATE) as writer:
            for number, pixels in enumerate(conveyor.frames()):
                writer.write(pixels, number / FRAME_RATE)
        motion = {"speed": None if "uneven" in conditions else SPEED, "lefts": conveyor.lefts}
        write_json(work / truth.name, {"about": about, "seed": seed, "animals": conveyor.truth(), **motion})
        move_together(work, [(work / path.name, path) for path in (video, truth)])
    return video


def draw_conveyor(count: int, seed: int, from_below: bool = False, conditions: Collection[str] = ()) -> Conveyor:
    """Three in ten of the animals lie in pairs, one partly over the other. The belt starts and ends empty."""
    if not 1 <= count <= _MOST:
        raise CrayfishError(f"the number of animals must be from 1 to {_MOST}, not {count}")
    for name in {*conditions} - {*CONDITIONS}:
        raise CrayfishError(f"unknown condition {name!r}; use {', '.join(CONDITIONS)}")
    rng = np.random.default_rng([seed, 0, from_below])
    heaps = count // 8 if "heaps" in conditions else 0
    pairs = round((count - 3 * heaps) * _TOUCHING / 2)
    animals: list[Crayfish] = []
    for size in rng.permutation([3] * heaps + [2] * pairs + [1] * (count - 3 * heaps - 2 * pairs)):
        for place in range(size):
            body = assemble(random_pose(rng), from_below)
            body = with_gonad(body, str(rng.choice(["female", "male"]))) if from_below else body
            animals.append(_laid(rng, body, animals[-2:], touch=place > 0))

    tile, light = random_background(rng, WIDTH, HEIGHT), random_light(rng)
    if "plain" in conditions:
        tile[:] = tile.mean(axis=(0, 1))
    belt = np.pad(tile, ((0, 0), (0, round(animals[-1].origin.real) + WIDTH), (0, 0)), mode="symmetric")
    if "crawling" in conditions:
        lefts = Conveyor(seed, belt, animals, conditions).lefts
        crawlers = (Crawler.of(each, _middle_frame(lefts, each), random_coat(rng), light, rng) for each in animals)
        return Conveyor(seed, belt, animals, conditions, tuple(crawlers))
    for animal in animals:
        left = round(animal.origin.real) - 320
        window = belt[:, left : left + 640].copy()
        paint(window, animal.moved(-left, 1), random_coat(rng), light)
        belt[:, left : left + 640] = window
    return Conveyor(seed, belt, animals, conditions)


def _middle_frame(lefts: list[int], animal: Crayfish) -> int:
    return int(np.abs(np.array(lefts) + WIDTH / 2 - animal.origin.real).argmin())


def touching(animals: list[Crayfish]) -> list[bool]:
    """Whether each lies on or under another. Antennae do not count."""
    shapes = [_silhouette(animal) for animal in animals]
    meetings = shapely.STRtree(shapes).query(shapes, "intersects")[0]
    return (np.bincount(meetings) > 1).tolist()


def _laid(rng: np.random.Generator, body: Crayfish, before: list[Crayfish], touch: bool) -> Crayfish:
    """Turn the animal at random, and slide it up the belt until it nears the last ones, or lies partly on them."""
    body = body.moved(0, rng.uniform(*_LENGTHS) * np.exp(2j * np.pi * rng.random()))
    shape = _silhouette(body)
    left, top, _, bottom = shape.bounds
    y = (HEIGHT - top - bottom) / 2 + rng.uniform(-0.5, 0.5) * max(HEIGHT - (bottom - top), 0)
    if not before:
        return body.moved(complex(WIDTH + 2 * SPEED - left, y), 1)
    others = shapely.union_all([_silhouette(animal) for animal in before])
    shapely.prepare(others)
    gap = 0 if touch else rng.uniform(10, 70)
    x = others.bounds[2] - left + gap
    while x > before[-1].origin.real and not shapely.dwithin(others, translate(shape, x - _STEP, y), gap):
        x -= _STEP
    return body.moved(complex(x - (rng.uniform(25, 80) if touch else 0), y), 1)


def _silhouette(animal: Crayfish) -> shapely.Geometry:
    outlines = [plate.outline[::2] for part in animal.parts for plate in part.plates]
    return shapely.union_all([shapely.make_valid(shapely.Polygon(np.c_[line.real, line.imag])) for line in outlines])
