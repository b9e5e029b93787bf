"""Joining animals.csv to a lab's own sheet, by image or by animal."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.names import animal_in, as_posix, name_key, value_key
from crayfish_mm.common.sheets import Sheet, path_ends

_MOST_TABLE_BYTES = 128 * 2**20
_ANIMAL_HEADERS = {"animal", "animal id", "id", "specimen", "individual", "tag", "编号", "个体", "个体编号"}


@dataclass(frozen=True)
class Joined:
    """The animals that have one row each in the lab's sheet.

    Attributes:
        our_rows: Their rows in `ours`; `their_rows` and `names` are in the same order.
        groups: Equal for views of one animal.
        left_out: By the reason, the animals and the sheet's rows that are not used.
    """

    ours: Sheet
    theirs: Sheet
    our_rows: list[int]
    their_rows: list[int]
    names: list[str]
    groups: list[str]
    left_out: dict[str, list[str]]

    @property
    def unit(self) -> str:
        if len(units := set(self.ours.texts("unit", self.our_rows))) > 1:
            raise CrayfishError(f"{self.ours.path}: has animals in both px and mm")
        return units.pop() or "px"

    def why_so_few(self) -> str:
        """The end of an error message."""
        return "".join(f"; {len(each):,} {reason}, such as {each[0]}" for reason, each in self.left_out.items())


def join(
    animals: Path,
    sheet: Path,
    columns: Sequence[str],
    key: str | None = None,
    views: str | None = None,
    keep_doubtful: bool = False,
) -> Joined:
    """Nothing is guessed: a row that names two animals, or an animal with two rows that differ, is listed and left out.

    Args:
        columns: Those of the sheet that hold values.
        key: The sheet's column of images or animals. By default, whichever names the most.
        views: A regular expression that finds the animal's name in an image's path.
    """
    ours, theirs = Sheet(animals, ["animal"], _MOST_TABLE_BYTES), Sheet(sheet, columns)
    rows = list(ours.rows)
    names, images = ([(text or "").removeprefix("'") for text in ours.texts(c, rows)] for c in ("animal", "image"))
    subjects = [value_key(animal_in(str(as_posix(image)), views)) if views else None for image in images]
    wanted = [
        [*path_ends(name), *path_ends(image), *filter(None, [subject])]
        for name, image, subject in zip(names, images, subjects, strict=True)
    ]
    matches = theirs.rows_naming(wanted, key, columns)
    if not any(matches):
        example = f", such as {names[0]!r} or {Path(images[0]).name!r}" if names else ""
        raise CrayfishError(f"{sheet}: no column names the animals or images of {animals}{example}")

    # A loose piece without a length is no rival for the row of its photograph.
    lengths = ours.texts("length", rows)
    measured = {image for image, length in zip(images, lengths, strict=True) if length}
    pieces = [not length and image in measured for image, length in zip(images, lengths, strict=True)]
    claims = defaultdict(list)
    for index, found in enumerate(matches):
        for row in found if not pieces[index] else ():
            claims[row].append(index)
    shared = {row for row, claimants in claims.items() if not _one_animal(claimants, images, subjects)}

    left_out, kept = defaultdict(list), []
    for index, (found, doubts) in enumerate(zip(matches, ours.texts("doubts", rows), strict=True)):
        if not found:
            left_out["animals with no row in the sheet"].append(names[index])
        elif any(len(set(theirs.texts(column, found))) > 1 for column in columns):
            left_out["animals with rows that differ"].append(f"{names[index]} (rows {', '.join(map(str, found))})")
        elif shared.intersection(found):
            left_out["animals that share a row with another"].append(f"{names[index]} (row {found[0]})")
        elif pieces[index] or (doubts and not keep_doubtful):
            left_out["animals in doubt"].append(f"{names[index]} ({doubts})")
        else:
            kept.append(index)
    for row in sorted(theirs.rows.keys() - {row for found in matches for row in found}):
        left_out["rows of the sheet with no animal"].append(f"row {row} ({next(filter(str.strip, theirs.rows[row]))})")

    their_rows = [matches[index][0] for index in kept]
    tags = _tags(theirs, their_rows)
    groups = [subjects[index] or tag or f"row {row}" for index, tag, row in zip(kept, tags, their_rows, strict=True)]
    return Joined(ours, theirs, [rows[i] for i in kept], their_rows, [names[i] for i in kept], groups, dict(left_out))


def _one_animal(claimants: Sequence[int], images: Sequence[str], subjects: Sequence[str | None]) -> bool:
    """Whether these are views of one animal, each in a photograph of its own."""
    same = {subjects[index] or index for index in claimants}
    return len(same) == 1 and max(Counter(images[index] for index in claimants).values()) == 1


def _tags(sheet: Sheet, rows: Sequence[int]) -> list[str | None]:
    """From the sheet's column of animals, if it has one."""
    column = next((cell for cell in sheet.header if name_key(cell) in _ANIMAL_HEADERS), None)
    return [text and value_key(text) for text in sheet.texts(column, rows)] if column else [None] * len(rows)
