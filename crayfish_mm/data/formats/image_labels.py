"""What a format's reader hands on: labels as the files state them, before any image is opened."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from crayfish_mm.common.text import describe
from crayfish_mm.data.formats.folder import Folder
from crayfish_mm.data.records import Level, Problem
from crayfish_mm.detection.shapes import Piece

DrawnOn = Literal["upright", "raw", "sized", "either"]

IGNORED = "__ignore__"
"""LabelMe's label for a region that is ignored for every class."""


def is_confidence(score: float | None) -> bool:
    """Whether a score shows that a model made the shape. Some tools give a person's shapes a score of 1, or of 0."""
    return score is not None and 0 < score < 1


@dataclass
class Shape:
    """One drawn shape. `where` finds it in its file; the rest is as in `Instance`."""

    where: str
    label: str
    pieces: Sequence[Piece]
    outlined: bool = True
    crowd: bool = False
    group: int | None = None
    animal: int | None = None
    bitmap: bool = False
    score: float | None = None


@dataclass
class ImageLabels:
    """The labels of one image.

    Attributes:
        file: The label file.
        image: The photograph, which gives the record its name. It need not exist if there is an `embedded` one.
        size: The width and height that the file declares.
        relative: Coordinates are fractions of the image's sides.
        frame: What the labelling tool shows of a photograph with an EXIF turn. With "sized" it is upright unless
            `size` says raw; with "either" only `size` can tell.
        model_made: A model wrote the labels, and no person has changed or checked them.
        mark: What our own pre-label says of itself, also after a person has corrected it. See `prelabels`.
    """

    file: Path
    image: Path
    shapes: list[Shape] = field(default_factory=list)
    embedded: Path | None = None
    size: tuple[int, int] | None = None
    split: str | None = None
    relative: bool = False
    frame: DrawnOn = "upright"
    image_id: int | str | None = None
    category_ids: Mapping[str, int] = field(default_factory=dict)
    model_made: bool = False
    mark: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class FolderLabels:
    """All that one format finds in a folder.

    Attributes:
        declared: Each list of class names that the files give.
        unused: Images that have labels but are left out, and so are not unlabelled.
        lists_unopened: The tool is known to export the images that nobody has opened, as images without shapes.
    """

    folder: Folder
    images: list[ImageLabels] = field(default_factory=list)
    declared: list[list[str]] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    unused: set[Path] = field(default_factory=set)
    lists_unopened: bool = False

    def report(self, level: Level, kind: str, file: Path | ImageLabels, message: str, shape: str | None = None) -> None:
        path, image = (file.file, self.folder.name(file.image)) if isinstance(file, ImageLabels) else (file, None)
        self.problems.append(Problem(level, kind, self.folder.name(path), message, shape, image))

    @contextmanager
    def reading(self, file: Path | ImageLabels, shape: str | None = None) -> Iterator[None]:
        """Report what goes wrong in the block and carry on, so that one pass finds every problem."""
        try:
            yield
        except (ValueError, OSError) as error:
            kind = "missing-image" if isinstance(error, MissingImageError) else "bad-shape" if shape else "bad-file"
            self.report("error", kind, file, describe(error), shape)

    def image_for(self, file: Path, written: str) -> Path:
        """The image that a label file means by the path `written` in it."""
        if found := self.folder.find_image(file, written):
            return found
        raise MissingImageError(f"its image {written or file.stem!r} is not there, nor elsewhere in the folder")

    def paired_image(self, file: Path, written: str) -> Path:
        """For a format with a label file per image, the file's own name outranks a path left stale by renaming."""
        namesake = self.folder.namesake(file, written)
        self.unused.update([namesake] if namesake else [])
        return namesake or self.image_for(file, written)


class MissingImageError(ValueError):
    """A label file names an image that cannot be found."""
