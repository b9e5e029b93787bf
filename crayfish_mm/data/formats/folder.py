"""The files of a data set, listed once, and the ways of finding a label file's image among them."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from crayfish_mm.common.images import IMAGE_SUFFIXES, find_files
from crayfish_mm.common.names import as_posix

_LABEL_FOLDER = re.compile(r"annotations?|labels?|labelme|jsons?|xmls?", re.IGNORECASE)
MASK_FOLDER = re.compile(
    r"Segmentation(?P<kind>Class|Object|Instance)(PNG|Aug|(?P<preview>Visualization))?", re.IGNORECASE
)
"""Pascal VOC keeps painted labels here, as images that are not photographs."""
_SPLIT_NAMES = {
    "train": "train|training|训练集",
    "val": "val|valid|validation|验证集",
    "test": "test|testing|测试集",
}
_SPLIT_FOLDER = {
    split: re.compile(rf"(visdrone\d*-det-|obj_)?({names})(\d{{4}}|[-_ ]?(set|dev|data|images|labels))?", re.IGNORECASE)
    for split, names in _SPLIT_NAMES.items()
}


def split_named(names: Sequence[str]) -> str | None:
    """The split that the last of `names` to be a split's name stands for."""
    matches = (split for name in reversed(names) for split, form in _SPLIT_FOLDER.items() if form.fullmatch(name))
    return next(matches, None)


def split_in_name(file: Path) -> str | None:
    """The split that a word of a file's name stands for, as in `instances_val2017.json`."""
    return split_named(re.split(r"[-_. ]", file.stem))


def normal(path: Path) -> Path:
    """Absolute and without `..`. Links stay, since a link's name and place are what the labels refer to."""
    return Path(os.path.normpath(path.absolute()))


class Folder:
    """`path` is a folder or one label file. If it lies in a folder such as `annotations`, images are sought above."""

    def __init__(self, path: Path, only: Sequence[Path] = ()) -> None:
        """`only` are the label files to read in the folder `path`, instead of all."""
        self.path = normal(path)
        self.whole = self.path.is_dir() and not only
        self.root = self.path if self.path.is_dir() else self.path.parent
        self.files = find_files(self.path) if self.whole else list(only) or [self.path]
        holds_labels = not only and _LABEL_FOLDER.fullmatch(self.root.name)
        if holds_labels and not _images(self.files if self.whole else find_files(self.root)):
            self.root, self.whole = self.root.parent, False
        self._prefix = os.path.join(self.root, "")  # noqa: PTH118 - it needs the trailing separator.

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in suffixes]

    @cached_property
    def all_files(self) -> list[Path]:
        return self.files if self.whole else find_files(self.root)

    @cached_property
    def images(self) -> list[Path]:
        return [path for path in _images(self.all_files) if not self._is_mask(path)]

    def _is_mask(self, path: Path) -> bool:
        return any(map(MASK_FOLDER.fullmatch, self.name(path).split("/")[:-1]))

    @cached_property
    def _mask_stems(self) -> set[str]:
        return {path.stem.casefold() for path in _images(self.all_files) if self._is_mask(path)}

    def has_mask(self, stem: str) -> bool:
        return stem.casefold() in self._mask_stems

    def has_image(self, stem: str) -> bool:
        return stem.casefold() in self._by_stem

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in self.images:
            found[path.stem.casefold()].append(path)
        return found

    def name(self, path: Path) -> str:
        """Relative to the root, with slashes. Bytes of a file name that are not text are spelt as escapes."""
        text = str(path)
        text = text.removeprefix(self._prefix) if text.startswith(self._prefix) else os.path.relpath(path, self.root)
        return text.replace(os.sep, "/").encode(errors="backslashreplace").decode()

    def split_of(self, *paths: Path) -> str | None:
        """By the folders between the root and the first of `paths` that lies in a split's."""
        return next(filter(None, (split_named(self.name(path).split("/")[:-1]) for path in paths)), None)

    def namesake(self, file: Path, written: str = "") -> Path | None:
        """The image with a label file's stem: beside it, where `written` says, or else the nearest."""
        stem, target = file.stem.casefold(), as_posix(written)
        stated = normal(file.parent / target)
        if target.stem.casefold() == stem and _is_image(stated):
            beside = file.with_name(target.name)
            return beside if beside.is_file() else stated
        candidates = self._by_stem.get(stem, [])
        beside_it = [path for path in candidates if path.parent == file.parent]
        if not beside_it and written and _is_image(stated):
            return None
        return self._nearest(beside_it or self._unclaimed(candidates, file), file, target)

    def _unclaimed(self, candidates: Sequence[Path], file: Path) -> list[Path]:
        """Cameras reuse names, so an image with its own label file beside it, or in another split, is another photo."""
        return [
            path
            for path in candidates
            if len({self.split_of(path), self.split_of(file)} - {None}) < 2
            and not (path.with_suffix(file.suffix) != file and path.with_suffix(file.suffix).is_file())
        ]

    def find_image(self, file: Path, written: str) -> Path | None:
        """As written, from the label file or the root; otherwise by its name, in any case and with any suffix."""
        target = as_posix(written)
        for base in (file.parent, file.parent.parent / "images", self.root):
            if _is_image(path := normal(base / target)):
                return path
        stems = (target.stem, unquote(target.stem), target.name)
        candidates = next(filter(None, (self._by_stem.get(stem.casefold()) for stem in stems)), [])
        return self._nearest(self._unclaimed(candidates, file), file, target)

    def _nearest(self, candidates: Sequence[Path], file: Path, target: PurePosixPath) -> Path | None:
        if len(candidates) < 2:
            return next(iter(candidates), None)
        hints = {*file.parts[:-1], file.stem, *re.split(r"[-_.]", file.stem), *target.parts}
        split = self.split_of(file) or split_in_name(file)

        def nearness(path: Path) -> tuple[object, ...]:
            shared = in_common(path.parts, file.parts)
            tail = in_common(path.parts[-2::-1], target.parts[-2::-1])
            same_split = split is not None and self.split_of(path) == split
            in_images = path.parent.name.lower() in ("images", "jpegimages")
            same_name = path.name.casefold() == target.name.casefold()
            return shared, same_split, tail, len(hints & set(path.parts[:-1])), same_name, in_images

        best, second = sorted(candidates, key=nearness, reverse=True)[:2]
        if nearness(best) == nearness(second):
            raise ValueError(f"its image could be {self.name(best)} or {self.name(second)}; rename or remove one")
        return best


def in_common(first: Sequence[str], second: Sequence[str]) -> int:
    """How many parts two paths share from the start."""
    return len(list(takewhile(bool, map(str.__eq__, first, second))))


def _is_image(path: Path) -> bool:
    """Unlike Path.is_file, os.path.isfile is False for a name that the system refuses."""
    return path.suffix.lower() in IMAGE_SUFFIXES and os.path.isfile(path)  # noqa: PTH113


def _images(paths: Sequence[Path]) -> list[Path]:
    return [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
