"""The one record type that every label format is read into. Coordinates are pixels of the upright original."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from crayfish_mm.common.images import ImageSource
from crayfish_mm.detection.shapes import Piece

SPLITS = ("train", "val", "test")

Level = Literal["error", "warning", "note"]
LEVELS: tuple[Level, ...] = ("error", "warning", "note")


@dataclass(frozen=True, eq=False)
class Instance:
    """One labelled object, inside its image and with some area.

    Attributes:
        label: A name from `Dataset.classes`. Only an ignored region that holds for every class has None.
        box: x1, y1, x2, y2, tight around `pieces`.
        pieces: Never empty: a label that is only a box has that rectangle, and `outlined` false.
        crowd: A region that is not trained on, and where detections are neither right nor wrong.
        group: The labelling tool's `group_id`.
        animal: Which animal of the image it belongs to, where the labels say.
        bitmap: It was painted as a mask, and is written as one wherever the format can.
        score: The confidence of a prediction.
        where: Its place in the label file, such as "shape 3".
    """

    label: str | None
    box: tuple[float, float, float, float]
    pieces: Sequence[Piece]
    outlined: bool = True
    crowd: bool = False
    group: int | None = None
    animal: int | None = None
    bitmap: bool = False
    score: float | None = None
    where: str = ""

    @property
    def needs_mask(self) -> bool:
        """Whether only a bitmap can hold this instance, because it was painted or has a hole."""
        return self.bitmap or any(len(piece) > 1 for piece in self.pieces)


@dataclass(frozen=True, eq=False)
class Record:
    """One labelled image.

    Attributes:
        name: Unique in its data set, and the same wherever the folder is moved: a relative path with slashes.
        source: Readers always give a path; an image embedded in a label file is unpacked into the cache folder.
        split: One of `SPLITS`, or None while the image belongs to none.
        image_id: Its id in the COCO file that it came from. Unique within that file only.
        category_ids: That file's id for each class name.
        label_file: Where its labels are, relative to the data set's folder.
        model_made: Its labels are a model's, and no person has checked them. They may teach, but are never scored.
        prompted: A model only outlined what a person had marked with boxes or points.
    """

    name: str
    source: ImageSource
    width: int
    height: int
    instances: Sequence[Instance]
    split: str | None = None
    image_id: int | str | None = None
    category_ids: Mapping[str, int] = field(default_factory=dict)
    label_file: str = ""
    model_made: bool = False
    prompted: bool = False


@dataclass(frozen=True)
class Problem:
    """One finding.

    Attributes:
        level: An error stops training, a warning deserves a look, and a note says what was done.
        kind: A fixed word or two, to count and filter by.
        file: The file to open, relative to the data set's folder; "." for the data set as a whole.
        shape: Where in that file, such as "shape 3" or "line 7". Shapes and lines count from 1.
        image: The name of the record that it concerns.
    """

    level: Level
    kind: str
    file: str
    message: str
    shape: str | None = None
    image: str | None = None

    def __str__(self) -> str:
        where = f"{self.file}, {self.shape}" if self.shape else self.file
        return self.message if where == "." else f"{where}: {self.message}"


@dataclass(frozen=True)
class Dataset:
    """Labelled images, and what was found while reading them.

    Attributes:
        format: The label format that it was read from.
    """

    root: Path
    classes: Sequence[str]
    records: Sequence[Record]
    problems: Sequence[Problem] = ()
    format: str = ""

    def subset(self, split: str) -> list[Record]:
        return [record for record in self.records if record.split == split]

    def by_split(self) -> dict[str | None, list[Record]]:
        """The splits that have images, in order; those in no split come last, under None."""
        groups = {split: [record for record in self.records if record.split == split] for split in (*SPLITS, None)}
        return {split: records for split, records in groups.items() if records}

    def count(self, records: Iterable[Record] | None = None) -> dict[str, int]:
        """Instances of each class in `records`, or in all. Ignored regions are not instances."""
        chosen = self.records if records is None else records
        found = Counter(each.label for record in chosen for each in record.instances if not each.crowd)
        return {name: found[name] for name in self.classes}

    def with_problems(self, problems: Iterable[Problem]) -> "Dataset":
        """A copy with more findings, the gravest first."""
        merged = dict.fromkeys([*self.problems, *problems])
        return replace(self, problems=sorted(merged, key=lambda problem: LEVELS.index(problem.level)))

    def problems_by_kind(self) -> dict[tuple[Level, str], list[Problem]]:
        kinds: dict[tuple[Level, str], list[Problem]] = {}
        for problem in self.problems:
            kinds.setdefault((problem.level, problem.kind), []).append(problem)
        return kinds

    def summary(self, examples: bool = True) -> str:
        """A few lines: images and instances in each split, then each kind of finding, with one example if grave."""
        lines = [f"{self.root}: {len(self.records):,} labelled images" + (f" ({self.format})" if self.format else "")]
        for split, records in self.by_split().items():
            counts = [f"{name} {number:,}" for name, number in self.count(records).items()]
            listed = ", ".join(counts[:12]) + (", ..." if counts[12:] else "")
            lines.append(f"  {split or 'no split'}: {len(records):,} images; {listed}")
        for (level, kind), found in self.problems_by_kind().items():
            example = "" if level == "note" or not examples else f"{', such as' if found[1:] else ':'} {found[0]}"
            lines.append(f"  {level}: {len(found):,} {kind}{example}")
        return "\n".join(lines)
