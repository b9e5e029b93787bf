"""Writing files so that a crash leaves the old content and users' text stays text."""

import csv
import errno
import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from crayfish_mm.common.errors import CrayfishError

PathLike = str | os.PathLike[str]
Rows = Iterable[Sequence[object]]


def cache_folder(name: str) -> Path:
    """Where to keep things that can be made again: under $CRAYFISH_CACHE, or the user's cache folder."""
    return Path(os.environ.get("CRAYFISH_CACHE") or user_cache_path("crayfish_mm")) / name


@contextmanager
def explaining_full_disk(path: Path) -> Iterator[None]:
    """The system's own error for a full disk names no file, so say which one was being written."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        reason = os.strerror(error.errno)
        raise CrayfishError(f"{path}: cannot be written: {reason}. Free some space, or use another disk.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` in one step, if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename is None:  # A failed write, as on a full disk, names no file by itself.
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, document: Any, indent: int | None = 2) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(document, indent=indent, ensure_ascii=False) + "\n", encoding="utf-8")


@contextmanager
def csv_rows(path: Path, header: Sequence[str]) -> Iterator[Callable[[Rows], None]]:
    """Yield a function that appends rows. The byte-order mark makes Excel read the file as UTF-8."""
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8-sig", errors="replace") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_text, header))
        yield lambda rows: writer.writerows(map(as_text, row) for row in rows)


def write_csv(path: Path, header: Sequence[str], rows: Rows) -> None:
    with csv_rows(path, header) as append:
        append(rows)


def as_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
