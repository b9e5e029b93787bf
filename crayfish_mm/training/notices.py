"""Short messages for the user about the machine."""

import sys
from functools import cache

from tqdm import tqdm


@cache
def warn_once(text: str) -> None:
    """Print on standard error, above any progress bar, unless this process has said the same already."""
    tqdm.write(f"crayfish: warning: {text}", file=sys.stderr)


def gist(error: Exception) -> str:
    """The first sentence of one of CUDA's errors, which go on with hints for people who debug kernels."""
    return str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
