"""A folder that holds one whole run of a command, beside whatever else its owner keeps there.

A hidden list in the folder has the digest of each file that the command wrote. Only a file that still matches is ever
replaced or removed.
"""

import hashlib
import itertools
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import write_json
from crayfish_mm.common.staging import inside, move_together, staging

EARLIER = "earlier"
"""The subfolder in which results that must not be deleted are kept, in numbered folders."""


@dataclass
class NewResults:
    """A run that is being written.

    Attributes:
        folder: Where to write, in the layout that the results will have.
        earlier: Once the block has ended, where the results that were there have gone, if they were kept.
    """

    folder: Path
    earlier: Path | None = None


@contextmanager
def replacing_results(
    out: Path,
    command: str,
    planned: Collection[str | Path] = (),
    find_unlisted: Callable[[Path], Iterable[Path]] = lambda out: (),
    keep_earlier: bool = False,
) -> Iterator[NewResults]:
    """What the block writes takes the place of all that `command` last wrote in `out`. A failure changes nothing.

    A file of the user's that is in the way, or a result that they have changed, is a `CrayfishError`.

    Args:
        planned: Names of the files to come, so that the error is raised before the work and not after it.
        find_unlisted: Recognises the command's files in a folder with no list, such as one from version 0.2.0. Nobody
            can tell whether those were changed, so they move to `earlier/N`.
        keep_earlier: Move the last run to `earlier/N`, changed or not, instead of deleting it.
    """
    listing = out / f".crayfish-{command}.json"

    def last_run(coming: Iterable[Path]) -> tuple[list[Path], bool]:
        """Its files, and whether they are to be kept."""
        listed = _read_list(listing)
        files = list(find_unlisted(out)) if listed is None else [path for path in listed if path.is_file()]
        if listed and not keep_earlier:
            _refuse([path for path in files if _digest(path) != listed[path]], "was changed after crayfish wrote it")
        _refuse(_in_the_way(out, coming, files), f"is in the way, and `crayfish {command}` did not write it")
        return files, bool(files) and (keep_earlier or listed is None)

    with staging(out) as work:
        last_run(map(Path, planned))
        results = NewResults(work / "new")
        results.folder.mkdir()
        yield results
        new = [path.relative_to(results.folder) for path in results.folder.rglob("*") if path.is_file()]
        old, keep = last_run(new)
        if new:
            digests = {name.as_posix(): _digest(results.folder / name) for name in sorted(new)}
            write_json(results.folder / listing.name, {"version": 1, "sha256": digests})
            new.append(Path(listing.name))
        old += [listing] if listing.exists() else []
        aside = _next_earlier(out) if keep else work / "old"
        # All of the old run leaves before any of the new arrives, and tables are the first out and the last in.
        leaving = [(path, aside / path.relative_to(out)) for path in sorted(old, key=_depth)]
        arriving = [(results.folder / name, out / name) for name in sorted(new, key=_depth, reverse=True)]
        move_together(work, leaving + arriving)
        results.earlier = aside if keep else None
    for folder in sorted({each for path in old for each in path.relative_to(out).parents[:-1]}, reverse=True):
        with suppress(OSError):  # It is not empty.
            (out / folder).rmdir()


def _read_list(listing: Path) -> dict[Path, str] | None:
    try:
        return {inside(listing.parent, name): each for name, each in json.loads(listing.read_bytes())["sha256"].items()}
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        return None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _depth(path: Path) -> int:
    return len(path.parts)


def _in_the_way(out: Path, coming: Iterable[Path], leaving: Collection[Path]) -> list[Path]:
    """What has the name of a coming file, or of a folder that one needs, and is not about to leave."""
    names, known = set(coming), set(leaving)
    by_case = {str(path).casefold(): path for path in leaving}  # Windows and macOS do not tell A.jpg from a.jpg.

    def leaves(path: Path) -> bool:
        twin = by_case.get(str(path).casefold())
        return path in known or (twin is not None and path.exists() and path.samefile(twin))

    folders = {out / folder for name in names for folder in name.parents}
    needed = [*(out / name for name in names), *(folder for folder in folders if not folder.is_dir())]
    return sorted(path for path in needed if os.path.lexists(path) and not leaves(path))


def _refuse(files: list[Path], why: str) -> None:
    if files:
        more = f" (the first of {len(files):,} such files)" if files[1:] else ""
        raise CrayfishError(f"{files[0]}: {why}{more}. Nothing was changed. Move or rename it, or give another --out.")


def _next_earlier(out: Path) -> Path:
    return next(each for number in itertools.count(1) if not (each := out / EARLIER / str(number)).exists())
