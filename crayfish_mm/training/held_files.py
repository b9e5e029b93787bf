"""Writing a run's files while other programs have them open.

Windows refuses to replace a file that is open, such as log.csv in Excel, or best.ckpt while it is being copied. The new
content is then deferred: it is written beside the file, as `log.crayfish-new.csv`, and takes its place later.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import replacing
from crayfish_mm.common.notices import warn_once

_MARK = ".crayfish-new"
_PATIENCE = 60.0  # Seconds to wait for a file that is needed now.


def write_or_defer(path: Path, write: Callable[[Path], object]) -> None:
    """Call `write`, which must replace the file that it is given in one step, on `path` or on its deferred copy."""
    deferred = _deferred(path)
    if not deferred.exists():  # Otherwise an older deferred copy could later replace what is written now.
        with suppress(PermissionError):
            write(path)
            return
    write(deferred)
    if not _place(path):
        warn_once(f"{path} is open in another program. Until it is closed, its new content is in {deferred.name}")


def write_all_or_defer(folder: Path, write: Callable[[Path], object]) -> None:
    """`write_or_defer` for a function that writes several files into the folder that it is given."""
    if not run_files(folder, f"*{_MARK}.*"):
        with suppress(PermissionError):
            write(folder)
            return
    with TemporaryDirectory() as scratch:
        write(Path(scratch))
        for file in sorted(filter(Path.is_file, Path(scratch).rglob("*")), key=lambda each: each.stat().st_mtime_ns):
            write_or_defer(folder / file.relative_to(scratch), partial(_copy, file))


def run_files(work_dir: Path, pattern: str) -> list[Path]:
    """Matches in the folders that training writes to. Others may belong to a command such as `crayfish test --out`."""
    return [*work_dir.glob(pattern), *work_dir.glob(f"overlays/{pattern}")]


def place_deferred(work_dir: Path) -> None:
    """Bring up to date every file that has been closed meanwhile."""
    for deferred in run_files(work_dir, f"*{_MARK}.*"):
        _place(deferred.with_stem(deferred.stem.removesuffix(_MARK)))


def wait_until_current(path: Path) -> None:
    """For a checkpoint that is about to be used, where the older content would give a wrong result."""
    deadline = time.monotonic() + _PATIENCE
    while not _place(path):
        if time.monotonic() > deadline:
            raise CrayfishError(
                f"{path} is still open in another program, so it cannot be brought up to date. Nothing is lost: "
                "close it, and give the same command with --resume"
            )
        warn_once(f"waiting for another program to close {path}")
        time.sleep(0.2)


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as new:
        new.write_bytes(source.read_bytes())


def _deferred(path: Path) -> Path:
    return path.with_stem(path.stem + _MARK)


def _place(path: Path) -> bool:
    """Returns whether `path` is now up to date."""
    with suppress(FileNotFoundError, PermissionError):
        _deferred(path).replace(path)
    return not _deferred(path).exists()
