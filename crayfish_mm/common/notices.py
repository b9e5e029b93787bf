"""What the user is told while a job runs: warnings and progress."""

import sys
from collections.abc import Iterable
from functools import cache
from typing import Any

from tqdm import tqdm


def progress_bar(items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar in a terminal or a notebook, and none where the output goes to a file. `options` are tqdm's."""
    if "ipykernel" in sys.modules:  # A notebook's output is no terminal, and it shows standard error as a warning.
        return tqdm(items, file=sys.stdout, leave=False, **options)
    return tqdm(items, disable=None, leave=False, **options)


@cache
def warn_once(text: str) -> None:
    """Print on standard error, above any progress bar, unless this process has said the same already."""
    tqdm.write(f"crayfish: warning: {text}", file=sys.stderr)


def gist(error: Exception) -> str:
    """The first sentence of one of CUDA's errors, which go on with hints for people who debug kernels."""
    return str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
