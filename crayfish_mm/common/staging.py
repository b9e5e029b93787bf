"""Preparing files out of sight, and moving them into place all together."""

import errno
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import explaining_full_disk, write_json

Move = tuple[Path, Path]

_PREFIX = ".partial-"
_JOURNAL = "moves.json"


@contextmanager
def staging(out: Path) -> Iterator[Path]:
    """Yield a hidden folder in `out`, which is removed afterwards. What killed runs left in `out` is cleared first."""
    if out.exists() and not out.is_dir():
        raise CrayfishError(f"{out}: cannot write into it, since it is a file and not a folder")
    is_new, work = not out.exists(), out / f"{_PREFIX}{uuid.uuid4().hex[:8]}"
    with explaining_full_disk(out):
        _clear_abandoned(out)
        try:
            work.mkdir(parents=True)
            with ExitStack() as held:
                _lock(work, held)
                yield work
        finally:
            if not (work / _JOURNAL).exists():  # Otherwise it holds files that the next run must put in place.
                shutil.rmtree(work, ignore_errors=True)
            if is_new:
                with suppress(OSError):
                    out.rmdir()


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """Yield a folder whose content moves into `out`, which must be new or empty, if the block succeeds."""
    with staging(out) as work:
        if any(path != work for path in out.iterdir()):
            raise CrayfishError(f"{out}: is not empty. Give a new or empty folder, so that nothing is overwritten.")
        (made := work / "new").mkdir()
        yield made
        move_together(work, [(path, out / path.name) for path in made.iterdir()])


def move_together(work: Path, moves: Sequence[Move]) -> None:
    """Make all the moves or, after an error, none. After a kill, the next `staging` in that folder finishes them.

    `work` comes from `staging`, and every path lies in the folder that was given to it.
    """
    write_json(work / _JOURNAL, [[path.relative_to(work.parent).as_posix() for path in move] for move in moves], None)
    try:
        for source, target in moves:
            _move(source, target)
    except BaseException:
        _move_remaining((target, source) for source, target in reversed(moves))
        (work / _JOURNAL).unlink()
        raise
    (work / _JOURNAL).unlink()


def inside(folder: Path, name: str) -> Path:
    """`folder / name`, for a name that was read from a file and so might point elsewhere."""
    if Path(name).anchor or ".." in Path(name).parts:
        raise ValueError(f"{name!r} is outside the folder")
    return folder / name


def _move(source: Path, target: Path) -> None:
    if os.path.lexists(target):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target))
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.rename(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        shutil.move(source, target)  # A subfolder is a link to another disk.


def _move_remaining(moves: Iterable[Move]) -> None:
    for source, target in moves:
        if os.path.lexists(source) and not os.path.lexists(target):
            _move(source, target)


def _lock(work: Path, held: ExitStack) -> bool:
    """The system frees the lock when its process dies, which tells a killed run's folder from a live one's."""
    try:
        held.enter_context(FileLock(work / "lock", timeout=0))
    except (OSError, NotImplementedError):  # Another process holds it, or this file system has no locks.
        return False
    return True


def _clear_abandoned(out: Path) -> None:
    for work in out.glob(f"{_PREFIX}{'?' * 8}/"):
        with ExitStack() as held:
            if not _lock(work, held):
                continue
            with suppress(FileNotFoundError, ValueError):
                moves = json.loads((work / _JOURNAL).read_bytes())
                _move_remaining([(inside(out, source), inside(out, target)) for source, target in moves])
        shutil.rmtree(work, ignore_errors=True)
