"""Side files that give class numbers their names: `classes.txt`, `obj.names`, `notes.json`, `data.yaml` and others."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from crayfish_mm.common.images import IMAGE_SUFFIXES
from crayfish_mm.common.names import as_posix, name_key
from crayfish_mm.common.text import read_json, read_lines, read_yaml
from crayfish_mm.data.formats.folder import Folder, split_named
from crayfish_mm.data.formats.image_labels import FolderLabels

Names = dict[int, str]

_WRITTEN_BY_TOOLS = re.compile(r"(classes|classification|class_names)\.txt|.*\.(names|labels)|notes\.json")
"""labelImg, Label Studio, ISAT, LabelMe's converters, Darknet and Roboflow write these with the labels."""
_NAMED_LIKE_A_LIST = re.compile(r".*(class|label|names|categor|类别|分类|标签).*\.(txt|list|json)|isat\.yaml")
_ABOUT_THE_DATA = re.compile(r"read.?me|licen[cs]e|source|requirements|notes?|log|changelog|todo|citation|说明")
_NUMBERED_LINE = re.compile(r"(\d+)\s*[:,;=\s]\s*(\S.*)")
_HEADINGS = ("class", "classes", "name", "names", "label", "labels", "id name", "id class", "id label")
_LONGEST_NAME = 60
_YAML = (".yaml", ".yml")
_ISAT = "isat.yaml"


def named_like_a_list(path: Path) -> bool:
    name = path.name.lower()
    return bool(_WRITTEN_BY_TOOLS.fullmatch(name) or _NAMED_LIKE_A_LIST.fullmatch(name))


def find_names(labels: FolderLabels, stated: Path | None = None) -> Names:
    """The names that the folder's side files agree on, or none. `stated` is a file that is known to hold them.

    A YAML file outranks a tool's own list, and that outranks a file that is only named like a list. A folder such as
    `valid` or `labels` may have its names above it.
    """
    folder = labels.folder
    return _agreed_names(labels, _side_files(folder), stated) or _agreed_names(labels, [*_files_above(folder.root)])


def _agreed_names(labels: FolderLabels, files: Sequence[Path], stated: Path | None = None) -> Names:
    files = list(dict.fromkeys([stated, *files] if stated else files))
    yamls = [path for path in files if path.suffix.lower() in _YAML]
    described = _lists_in(labels.folder, (path for path in yamls if path.name != _ISAT))
    from_tools: dict[Path, Names] = {}
    for path in files:
        if path not in yamls and (path == stated or _WRITTEN_BY_TOOLS.fullmatch(path.name.lower())):
            with labels.reading(path):
                from_tools |= {path: names} if (names := read_names(path)) else {}
    if described:
        best = min(described, key=lambda path: (path != stated, len(path.parts), path.stem != "data"))
        lists = {path: names for path, names in described.items() if path.parent != best.parent or path == best}
        lists |= from_tools
        # A description may translate the names of a list kept with the labels, but may not give one another number.
        homes = {
            home
            for parent in {labelled.file.parent for labelled in labels.images}
            for home in (parent, *parent.parents)
        }
        wrong = [path for path in lists if path.parent in homes and _renumbers(lists[path], lists[best])]
    elif lists := from_tools or _lists_in(labels.folder, filter(named_like_a_list, files)):
        # A list grows as classes are added, so an older copy may be shorter.
        best = max(lists, key=lambda path: len(lists[path]))
        wrong = [path for path in lists if not lists[path].items() <= lists[best].items()]
    else:
        return {}
    for path in wrong:
        other = f"{labels.folder.name(best)} has {list(lists[best].values())}"
        message = f"numbers the classes {list(lists[path].values())}, but {other}. Correct or remove the wrong one"
        labels.report("error", "bad-file", path, message)
    return lists[best]


def possible_list(folder: Folder, highest: int) -> Path | None:
    """A text file under any other name whose lines could name the classes up to number `highest`."""
    files = [path for path in _side_files(folder) if path.suffix.lower() == ".txt"]
    lists = _lists_in(folder, (path for path in files if not _ABOUT_THE_DATA.match(path.stem.lower())))
    return next((path for path, names in lists.items() if highest in names), None)


def _side_files(folder: Folder) -> list[Path]:
    """Files that are neither an image nor named after one."""
    return [path for path in folder.all_files if not folder.has_image(path.stem)]


def _files_above(place: Path) -> Iterator[Path]:
    while split_named([place.name]) or place.name.lower() in ("images", "labels"):
        place = place.parent
        with suppress(OSError):
            beside = sorted(path for path in place.iterdir() if not path.name.startswith("."))
            yield from (path for path in beside if path.stem in ("data", "dataset") and path.is_file())
            yield from (path for path in beside if _WRITTEN_BY_TOOLS.fullmatch(path.name.lower()))


def _renumbers(names: Names, reference: Names) -> bool:
    numbers = {name_key(name): number for number, name in reference.items()}
    return names != reference and any(numbers.get(name_key(name), number) != number for number, name in names.items())


def _lists_in(folder: Folder, paths: Iterable[Path]) -> dict[Path, Names]:
    """Files that are only suspected to be lists, so one that is not is passed over without a finding."""
    lists = {}
    for path in paths:
        with suppress(ValueError, OSError):
            names = read_names(path)
            is_text = path.suffix.lower() in (".txt", ".list")
            if names and (not is_text or all(_could_be_a_name(folder, name) for name in names.values())):
                lists[path] = names
    return lists


def _could_be_a_name(folder: Folder, text: str) -> bool:
    is_row = re.fullmatch(r"[-+\d.,;eE\s]+", text) and not text.isalnum()
    is_path = as_posix(text).suffix.lower() in {*IMAGE_SUFFIXES, ".txt"} or "://" in text
    return len(text) <= _LONGEST_NAME and not is_row and not is_path and not folder.has_image(as_posix(text).name)


def read_names(path: Path) -> Names:
    if path.suffix.lower() == ".json":
        return _from_values(read_json(path))
    if path.suffix.lower() in _YAML:
        values = read_yaml(path)
        key = "label" if path.name == _ISAT else "names"
        return _from_values(values.get(key)) if isinstance(values, dict) else {}
    lines = [line for _, line in read_lines(path)]
    if lines[1:] and " ".join(re.findall(r"\w+", lines[0].lower())) in _HEADINGS:
        lines = lines[1:]
    numbered = {int(found[1]): found[2] for line in lines if (found := _NUMBERED_LINE.fullmatch(line))}
    if sorted(numbered) == list(range(len(lines))):
        return dict(sorted(numbered.items()))
    return dict(enumerate(lines))


def _from_values(values: Any) -> Names:
    """From `[name]`, `[{"id", "name"}]`, `{number: name}` or `{name: number}`, alone or under a usual key."""
    if isinstance(values, dict):
        values = next((values[key] for key in ("categories", "names", "classes", "labels") if key in values), values)
    pairs: list[tuple[Any, Any]] = []
    if isinstance(values, dict):
        pairs = [(value, key) if isinstance(value, int) else (key, value) for key, value in values.items()]
    elif isinstance(values, list):
        for index, each in enumerate(values):
            pairs.append((each.get("id", index), each.get("name")) if isinstance(each, dict) else (index, each))
    if not all(str(number).isdecimal() and isinstance(name, str) for number, name in pairs):
        return {}
    return dict(sorted((int(number), name) for number, name in pairs))
