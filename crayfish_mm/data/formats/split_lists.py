"""Text files that list a split's images: VOC's `ImageSets`, Darknet's lists, `train_files.txt` and the like."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from crayfish_mm.common.images import IMAGE_SUFFIXES
from crayfish_mm.common.names import as_posix
from crayfish_mm.common.text import read_lines
from crayfish_mm.data.formats.folder import Folder, in_common, split_in_name, split_named
from crayfish_mm.data.formats.image_labels import FolderLabels, ImageLabels
from crayfish_mm.data.records import SPLITS

_TRAINVAL = "trainval"
_SUFFIX = "|".join(re.escape(suffix) for suffix in sorted({*IMAGE_SUFFIXES, ".xml", ".json", ".txt"}))
_FIRST_PATH = re.compile(rf"(.*?)(?:{_SUFFIX})(?=[\s,]|$)", re.IGNORECASE)
"""A line may go on after the image, as PaddleDetection's do with the label file."""


def darknet_settings(folder: Folder) -> dict[str, Path]:
    """The files that a Darknet `.data` file names, by key. They are sought by name, since its paths start elsewhere."""
    found = {}
    for path in folder.with_suffix(".data"):
        nearest_last = sorted(folder.all_files, key=lambda other: in_common(other.parts, path.parts))
        by_name = {other.name: other for other in nearest_last}
        with suppress(ValueError, OSError):
            for key, _, value in (line.partition("=") for _, line in read_lines(path)):
                if file := by_name.get(as_posix(value).name):
                    found[key.strip().lower()] = file
    return found


def apply_split_lists(labels: FolderLabels, voc: bool) -> None:
    """Put each listed image in its split. `trainval` is train where the other lists are silent."""
    if voc and (image_sets := _image_sets(labels.folder)):
        for home, lists in image_sets.items():
            images = [labelled for labelled in labels.images if labelled.file.is_relative_to(home)]
            for labelled in images:
                labelled.split = None
            # The two tasks may divide the same images differently, and `Main` then has the last word.
            for task in ("segmentation", "main"):
                _assign(labels, images, lists.get(task, {}))
    elif len({labelled.split for labelled in labels.images}) == 1:
        lists_beside = _other_lists(labels.folder)
        # CVAT lists every image as train unless told otherwise, which divides nothing.
        if {"val", "test"} & set(lists_beside.values()):
            _assign(labels, labels.images, lists_beside)


def _split_of(path: Path) -> str | None:
    return _TRAINVAL if _TRAINVAL in re.sub(r"[-_ ]", "", path.stem.lower()) else split_in_name(path)


def _plainest(lists: dict[Path, str]) -> dict[Path, str]:
    """Beside `train.txt`, a file such as `claw_train.txt` or `train_old.txt` is something else."""
    plain = {path for path in lists if split_named([path.stem]) or path.stem.lower() == _TRAINVAL}
    taken = {lists[path] for path in plain}
    return {path: split for path, split in lists.items() if path in plain or split not in taken}


def _image_sets(folder: Folder) -> dict[Path, dict[str, dict[Path, str]]]:
    """For each folder that holds an `ImageSets`, and each task in that, the split of each list."""
    found: dict[Path, dict[str, dict[Path, str]]] = defaultdict(lambda: defaultdict(dict))
    for path in folder.all_files:
        in_task = path.parent.name.lower() in ("main", "segmentation")
        task, sets = (path.parent.name.lower(), path.parent.parent) if in_task else ("main", path.parent)
        if sets.name.lower() == "imagesets" and path.suffix.lower() == ".txt" and (split := _split_of(path)):
            found[sets.parent][task][path] = split
    return {home: {task: _plainest(lists) for task, lists in tasks.items()} for home, tasks in found.items()}


def _other_lists(folder: Folder) -> dict[Path, str]:
    stated = {path: split for key, path in darknet_settings(folder).items() if (split := split_named([key]))}
    named = {
        path: split
        for path in folder.with_suffix(".txt", ".list", ".lst")
        if (split := _split_of(path)) and not folder.has_image(path.stem) and _lists_images(folder, path)
    }
    return _plainest(named) | stated


def _lists_images(folder: Folder, path: Path) -> bool:
    with suppress(ValueError, OSError):
        return any(folder.has_image(entry[-1]) for entry in _entries(path))
    return False


def _entries(path: Path) -> Iterator[tuple[str, ...]]:
    """The parts of each listed path, without its suffix and in lower case."""
    for _, line in read_lines(path):
        if found := _FIRST_PATH.match(line := line.strip('"')):
            line = found[1]
        if parts := as_posix(line.casefold()).parts:
            yield parts


def _assign(labels: FolderLabels, images: Sequence[ImageLabels], lists: dict[Path, str]) -> None:
    by_stem, by_folder = defaultdict(list), defaultdict(list)
    for index, labelled in enumerate(images):
        for stem in {labelled.image.stem.casefold(), labelled.file.stem.casefold()}:
            by_stem[stem].append(index)
            by_folder[labelled.image.parent.name.casefold(), stem].append(index)
    listed = defaultdict(set)
    for path, split in lists.items():
        with labels.reading(path):
            entries = list(_entries(path))
            if all(re.fullmatch(r".+\s(-1|0|1)", entry[-1]) and entry[-1] not in by_stem for entry in entries):
                continue  # VOC's list for one class, which says of every image whether it shows that class.
            for *folders, stem in entries:
                namesakes = by_folder.get(("".join(folders[-1:]), stem)) or by_stem.get(stem, [])
                nearness = {index: _nearness(images[index], folders, path) for index in namesakes}
                nearest = max(nearness.values(), default=None)
                for index in (index for index in nearness if nearness[index] == nearest):
                    listed[index].add(split)
                if not nearness and labels.folder.whole:
                    labels.report("warning", "missing-label", path, f"lists {stem!r}, which has no labels")
    for index, named in listed.items():
        first, *others = [split for split in SPLITS if split in named] or ["train"]
        images[index].split = first
        if others:
            message = f"is in {' and '.join([first, *others])}; kept in {first}"
            labels.report("warning", "listed-twice", images[index], message)


def _nearness(labelled: ImageLabels, folders: Sequence[str], file: Path) -> tuple[int, int]:
    """Cameras reuse names, so the folders that a list gives, and then its own place, tell namesakes apart."""
    own = [part.casefold() for part in labelled.image.parent.parts]
    return in_common(own[::-1], folders[::-1]), in_common(labelled.image.parts, file.parts)
