"""The one exception for mistakes that a user can fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class CrayfishError(Exception):
    """Bad input or settings. The command line prints the message without a traceback and exits with status 2."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence to end an error with: the nearest known name or, when none is near, all of them."""
    names = sorted(known)
    if nearest := get_close_matches(name, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Known: {', '.join(names) or 'none'}."
