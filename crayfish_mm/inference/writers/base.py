"""What every output format implements."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crayfish_mm.animals.measurer import Measurer
from crayfish_mm.animals.sexing import SexRule
from crayfish_mm.data.records import Record
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.inference.results import Result


@dataclass(frozen=True)
class Job:
    """One run of `crayfish predict` or `crayfish measure`.

    Attributes:
        images: Each image, and a relative path of its own to name its outputs by.
        out: Where the results will lie in the end.
        scratch: A temporary folder on the same disk.
        labelled: The records of the COCO file that was given as the source, if one was.
        views: A regular expression that finds the animal's name in an image's relative path.
    """

    card: ModelCard
    measurer: Measurer
    sex_rule: SexRule | None
    images: Mapping[Path, Path]
    formats: Collection[str]
    out: Path
    scratch: Path
    labelled: Sequence[Record] = ()
    views: str | None = None


class Writer:
    """The methods are called in the order in which they stand here. The last two return entries for the summary."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def planned(self) -> Iterable[str | Path]:
        """The results that it will write, relative to the folder, so that a clash is found before any work is done."""
        return ()

    def start(self, folder: Path, files: ExitStack) -> None:
        """Results go into `folder`, which replaces the last run's once it is whole. `files` closes what is opened."""
        self.folder = folder

    def add(self, image: Path, name: Path, result: Result) -> None:
        raise NotImplementedError

    def finish(self) -> dict[str, Any]:
        return {}

    def place(self) -> dict[str, Any]:
        """Once the results are in `job.out`, put there any files that outlive a run."""
        return {}
