"""Putting pre-labels into a folder. A person's work is never lost."""

import shutil
from collections import Counter
from itertools import chain, count, takewhile
from pathlib import Path
from typing import Any

from crayfish_mm.common.files import replacing
from crayfish_mm.common.names import as_posix
from crayfish_mm.common.text import read_json
from crayfish_mm.data.formats import labelme
from crayfish_mm.data.formats.folder import Folder, normal
from crayfish_mm.data.formats.image_labels import FolderLabels
from crayfish_mm.data.formats.prelabels import Origin, has_notes, mark_of, origin_of


class PrelabelFiles:
    """The label files under `out`. `counts` says what has been done with them."""

    def __init__(self, out: Path) -> None:
        self._out, self._labels = normal(out), FolderLabels(Folder(out))
        self._claimed: set[str] = set()
        self.counts = Counter(labels_written=0, labels_kept=0, labels_copied=0, labels_renamed=0)

    def claim(self, image: Path, name: Path) -> Path:
        """The path for the pre-label of `image`, whose path within its source folder is `name`."""
        path = self._free_path(normal(image), self._out / name.parent)
        self._claimed.add(str(path).casefold())
        self.counts["labels_renamed"] += path.stem != image.stem
        return path

    def place(self, path: Path, content: bytes) -> bool:
        """Write a pre-label, unless the file there may hold a person's work. It is judged at this very moment."""
        if path.exists() and path.stat().st_size:
            document = read_document(path)
            origin = origin_of(document, path, self._labels.folder) if document else Origin.PERSON
            if origin in (Origin.PERSON, Origin.SCORED) or mark_of(document).get("prompted"):
                self.counts["labels_kept"] += 1
                return False
            if origin is Origin.OLD or has_notes(document):
                keep_copy(path)
                self.counts["labels_copied"] += 1
        with replacing(path) as partial:
            partial.write_bytes(content)
        self.counts["labels_written"] += 1
        return True

    def _free_path(self, image: Path, folder: Path) -> Path:
        """The label file that the image has, or else a free name under which it will be read back onto that image.

        LabelMe looks for `x.json`. Where x.jpg has that name, x.png gets `x.png.json`.
        """
        usual = [folder / f"{image.stem}.json", folder / f"{image.name}.json"]
        beside = [image.with_suffix(".json")] if image.is_relative_to(self._out) else []
        numbered = takewhile(Path.exists, (folder / f"{image.stem}_{number}.json" for number in count(2)))
        for path in chain(usual, beside, numbered):
            if path.exists() and self._is_unclaimed(path) and self._labels_image(path, image):
                return path
        spare = (folder / f"{image.name}_{number}.json" for number in count(2))
        free = (path for path in chain(usual, spare) if not path.exists() and self._is_unclaimed(path))
        return next(path for path in free if _same(self._labels.folder.namesake(path, str(image)) or image, image))

    def _is_unclaimed(self, path: Path) -> bool:
        return str(path).casefold() not in self._claimed

    def _labels_image(self, path: Path, image: Path) -> bool:
        """Where the file names no image that can be found, the names decide."""
        written = str(read_document(path).get("imagePath") or "")
        try:
            return _same(labelme.image_of(self._labels, path, written), image)
        except ValueError:
            return as_posix(written).name == image.name if written else path.stem == image.stem


def _same(first: Path, second: Path) -> bool:
    return first.resolve() == second.resolve()


def read_document(path: Path) -> dict[str, Any]:
    """The content of a LabelMe file, and nothing for any other file."""
    try:
        document = read_json(path)
    except (ValueError, OSError):
        return {}
    return document if isinstance(document, dict) and "shapes" in document else {}


def keep_copy(path: Path) -> None:
    """Its name does not end in .json, so that no tool takes it for labels."""
    names = chain([f"{path.name}.bak"], (f"{path.name}.{number}.bak" for number in count(2)))
    with replacing(next(copy for copy in map(path.with_name, names) if not copy.exists())) as partial:
        shutil.copyfile(path, partial)
