"""Comparing names as people type them: classes, columns, images and animals."""

import re
import unicodedata
from pathlib import PurePosixPath

from crayfish_mm.common.errors import CrayfishError

_SEPARATORS = re.compile(r"(?<=[^\s_-])[\s_-]+(?=[^\s_-])")


def tidy(name: str) -> str:
    """Without invisible characters and surplus white space."""
    return "".join(letter for letter in " ".join(name.split()) if letter.isprintable()).strip()


def name_key(name: str) -> str:
    """Equal for names that differ in case, outer spaces, full-width letters, or a space for `_` or `-`."""
    return _SEPARATORS.sub(" ", tidy(unicodedata.normalize("NFKC", name)).casefold())


def value_key(text: str) -> str:
    """A key for comparing cells. It ignores letter case, and 007, 7 and 7.0 are equal, as in a spreadsheet."""
    return re.sub(r"^0*(\d+?)([.,]0{1,2})?$", r"\1", name_key(text.strip().removeprefix("'")))


def as_posix(written: str) -> PurePosixPath:
    """A path as some file gives it, which may have been written on Windows."""
    return PurePosixPath(written.strip().replace("\\", "/"))


def animal_in(name: str, pattern: str) -> str:
    """The animal's name that `pattern` finds in an image's path.

    The file's own name is tried first, so that `^` means its start.
    """
    try:
        match = re.search(pattern, name.rpartition("/")[2]) or re.search(pattern, name)
    except re.error as error:
        raise CrayfishError(f"the pattern {pattern!r} is not a regular expression: {error}") from None
    if not match:
        raise CrayfishError(f"the pattern {pattern!r} finds no animal in {name}")
    return next((group for group in match.groups() if group is not None), match[0])
