"""From labels as they were typed to one list of classes, by name."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.common.names import name_key, tidy
from crayfish_mm.data.formats.image_labels import IGNORED, FolderLabels, ImageLabels, Shape

_RARE = 0.2
_NUMBERED = re.compile(r"(?P<name>.*[^\d\s_#.-])(?P<mark>[\s_#.-]*)(?P<number>\d{1,9})")
_NEARLY_ALWAYS = 0.8


def is_background(name: str) -> bool:
    """Whether it is what tools call the class of everything else: `background`, `_background_`, `__background__`."""
    return name_key(name).strip("_") == "background"


def is_no_class(name: str) -> bool:
    """Without underscores, `background` may be a class that a lab has made itself."""
    return is_background(name) and "_" in name


def name_classes(labels: FolderLabels, aliases: Mapping[str, str | None], fixed: Sequence[str] | None) -> list[str]:
    """Give every shape its class's name, drop those that have none, and return the classes in order.

    The order is that of `fixed`, or else that of the files' own lists, and then alphabetical.
    """
    uses: dict[str, list[tuple[ImageLabels, Shape]]] = defaultdict(list)
    for labelled in labels.images:
        for shape in labelled.shapes:
            uses[shape.label].append((labelled, shape))
    declared = [name for names in labels.declared for name in names if name in uses or not is_background(name)]
    typed = [*declared, *sorted(uses, key=name_key)]
    known = {*typed, *aliases, *(fixed or ())}
    targets = {label: _aliased(_in_chinese(label, known), aliases) for label in typed}
    preferred = sorted(targets, key=lambda label: (label not in declared, -len(uses.get(label, ())), label.swapcase()))
    spellings = {name_key(name): name for label in reversed(preferred) if (name := targets[label])}
    names = {name_key(name): spellings[name_key(name)] for name in targets.values() if name and name != IGNORED}
    if fixed is not None:
        names = {name_key(name): name for name in fixed}
        if len(names) < len(fixed):
            raise CrayfishError(f"the class list {list(fixed)} has the same name twice")

    resolved: dict[str, str] = {}
    for label, target in targets.items():
        if name := IGNORED if target == IGNORED else names.get(name_key(target or "")):
            resolved[label] = name
        if label in uses:
            _report_mapping(labels, label, target, name, uses[label], names.values())
    for labelled in labels.images:
        labelled.shapes = [shape for shape in labelled.shapes if shape.label in resolved]
        for shape in labelled.shapes:
            shape.label = resolved[shape.label]
        if labelled.category_ids:
            labelled.category_ids = {resolved[old]: n for old, n in labelled.category_ids.items() if old in resolved}
    if fixed is None:
        _report_misspellings(labels, [{resolved.get(name) for name in listed} for listed in labels.declared])
        _report_numbered(labels, {resolved.get(name) for name in declared}, aliases)
        for name in filter(is_background, names.values()):
            message = f"{name!r} is read as a class to find. If it is not one, leave it out with data.read.aliases"
            labels.report("warning", "background-class", labels.folder.path, message)
    return list(names.values())


def _in_chinese(label: str, known: Container[str]) -> str:
    """The GBK bytes of 虾, 头, 尾 and 钳 are valid UTF-8, so a file with no other names reads as Ϻ, ͷ, β or ǯ."""
    chinese = label.encode().decode("gbk", errors="replace")
    return chinese if chinese in known else label


def _aliased(label: str, aliases: Mapping[str, str | None]) -> str | None:
    key = name_key(label)
    exact = (target for alias, target in aliases.items() if name_key(alias) == key)
    patterns = (target for alias, target in aliases.items() if fnmatchcase(key, name_key(alias)))
    target = next(exact, next(patterns, label))
    return None if target is None or is_no_class(target) else tidy(target)


def _report_mapping(
    labels: FolderLabels,
    label: str,
    target: str | None,
    name: str | None,
    uses: Sequence[tuple[ImageLabels, Shape]],
    known: Iterable[str],
) -> None:
    if target is not None and name is None:
        message = f"unknown class {target!r}. {suggest(target, known)}" if target else "its label is blank"
        if (numbered := _NUMBERED.fullmatch(target)) and name_key(numbered["name"]) in map(name_key, known):
            message += f" To drop the numbers, set data.read.aliases={_alias(numbered, [])}"
        for labelled, shape in uses:
            labels.report("error", "unknown-class", labelled, message, shape.where)
    elif name != label:
        labelled, shape = uses[0]
        outcome = "left out" if name is None else f"read as {name!r}"
        message = f"{label!r} is {outcome}, here and wherever it occurs ({len(uses):,} in all)"
        labels.report("note", "renamed" if name else "left-out", labelled, message, shape.where)


def _report_misspellings(labels: FolderLabels, lists: Sequence[set[str | None]]) -> None:
    """A name one slip of the finger from another, and much rarer or never in train, would be a class by accident."""
    counts = Counter(shape.label for labelled in labels.images for shape in labelled.shapes)
    trained = {
        shape.label for labelled in labels.images if labelled.split in ("train", None) for shape in labelled.shapes
    }
    neighbours = defaultdict(list)
    for name, _ in counts.most_common():
        key = name_key(name)
        for shorter in {key, *(key[:i] + key[i + 1 :] for i in range(len(key)))} if 3 <= len(key) <= 40 else ():
            neighbours[shorter].append(name)
    meant = {}
    for common, *others in neighbours.values():
        for name in others:
            suspect = counts[name] <= _RARE * counts[common] or (common in trained and name not in trained)
            if suspect and not _told_apart(name, common) and not any({name, common} <= each for each in lists):
                meant[name] = common
    for labelled in labels.images:
        for shape in (shape for shape in labelled.shapes if shape.label in meant):
            message = (
                f"{shape.label!r} looks like a misspelling. Did you mean {meant[shape.label]!r}? "
                "Correct it, map it in data.read.aliases, or list both in data.read.classes"
            )
            labels.report("error", "misspelt-class", labelled, message, shape.where)


def _told_apart(first: str, second: str) -> bool:
    """Names that differ on purpose: by a number, a one-letter word (`claw l`, `claw r`), or a Chinese character."""
    bare = [re.sub(r"\d+|\b\w\b|\s", "", name_key(name)) for name in (first, second)]
    return bare[0] == bare[1] or not (first + second).isascii() or max(map(len, bare)) < 4


def _report_numbered(labels: FolderLabels, declared: Container[str | None], aliases: Mapping[str, str | None]) -> None:
    """`claw-1`, `claw-2` may count the claws of each image, as old LabelMe examples did, and not name two classes.

    Such labels occur once in an image, and several together. Classes such as `stage 1` repeat, or stand alone.
    """
    families: dict[str, list[list[re.Match[str]]]] = defaultdict(list)
    for labelled in labels.images:
        here = defaultdict(list)
        for shape in labelled.shapes:
            if (found := _NUMBERED.fullmatch(shape.label)) and shape.label not in aliases.values():
                here[name_key(found["name"])].append(found)
        for key, members in here.items():
            families[key].append(members)
    every = {shape.label for labelled in labels.images for shape in labelled.shapes}
    for key, images in families.items():
        counts = [Counter(int(found["number"]) for found in members) for members in images]
        once = [times == 1 for count in counts for times in count.values()]
        if max(map(len, counts)) < 2 or sum(once) < _NEARLY_ALWAYS * len(once):
            continue
        names = sorted({found.string for members in images for found in members}, key=lambda name: (len(name), name))
        first = 2 if key in map(name_key, every) else 1  # The first claw may be just `claw`.
        counting = [min(count) <= first and max(count) - min(count) < len(count) for count in counts]
        sure = sum(counting) >= _NEARLY_ALWAYS * len(counts) and not any(name in declared for name in names)
        if sure or len(names) >= 3:
            found = images[0][0]
            clashes = any(name_key(name).startswith(key) and name_key(name) != key for name in every - set(names))
            message = (
                f"{names[0]!r} to {names[-1]!r} are {len(names):,} classes, but look like numbered instances of one. "
                f"Join them with data.read.aliases={_alias(found, names if clashes else [])}, "
                "or keep them apart by listing every class in data.read.classes"
            )
            labels.report("error" if sure else "warning", "numbered-labels", labels.folder.path, message)


def _alias(numbered: re.Match[str], labels: Sequence[str]) -> str:
    """The setting that takes the number off `labels`, or off every label that starts as this one does."""
    keys = labels or [f"{numbered['name']}{numbered['mark']}*"]
    return '"{' + ",".join(f"{key!r}:{numbered['name']!r}" for key in keys) + '}"'
