"""Finding copies of one photograph."""

from collections.abc import Sequence

from crayfish_mm.data.thumbnails import cache_key, thumbnail_of
from crayfish_mm.runtime.images import ImageSource


def find_copies(sources: Sequence[ImageSource]) -> list[tuple[int, int]]:
    """Pairs of indices into `sources` whose thumbnails are equal."""
    first: dict[str, int] = {}
    keys = [cache_key(thumbnail_of(source).grey().tobytes()) for source in sources]
    return [(first[key], index) for index, key in enumerate(keys) if first.setdefault(key, index) != index]
