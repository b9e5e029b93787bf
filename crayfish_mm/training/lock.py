"""Keeping a second run out of a work directory, on any file system, without a killed run blocking the next one.

There are two locks. The system's lock (`flock`) ends with its process, but some cluster file systems lack it, and
others apply it within one node only. The lease is a file that its holder touches every few seconds. It works
everywhere, and another run may take it once it has stopped changing.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, LeaseCompromise, SoftFileLease, Timeout

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.notices import warn_once
from crayfish_mm.training.held_files import place_deferred, run_files, wait_until_current

_LEASE_SECONDS = 30.0
_TOUCHES_PER_LEASE = 10


@contextmanager
def owning(work_dir: Path) -> Iterator[None]:
    """Be the only run in `work_dir` for the length of the block, and first tidy up after any run that was killed."""
    work_dir.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        try:
            _take_system_lock(work_dir / ".lock", held)
            _take_lease(work_dir / ".lease", held)
        except Timeout:
            raise CrayfishError(f"another run is using {work_dir}; give this one its own --work-dir") from None
        _tidy(work_dir)
        yield
        place_deferred(work_dir)


def _take_system_lock(path: Path, held: ExitStack) -> None:
    try:
        # filelock's own fallback is a file that, after a kill, only a run on the same node may remove.
        held.enter_context(FileLock(path, timeout=0, fallback_to_soft=False))
    except Timeout:  # This is an OSError too.
        raise
    except OSError:
        pass  # The file system has no locks. If it cannot be written to at all, the lease will say so.


def _take_lease(path: Path, held: ExitStack) -> None:
    touch_every = _LEASE_SECONDS / _TOUCHES_PER_LEASE
    lease = SoftFileLease(
        path, lease_duration=_LEASE_SECONDS, heartbeat_interval=touch_every, on_compromise=_stop_if_replaced
    )
    try:
        # This is long enough to take the lease of a process that died on this machine.
        held.enter_context(lease.acquire(timeout=touch_every / 10))
    except Timeout:
        warn_once(f"waiting up to {_LEASE_SECONDS:g} s to see whether the last run in {path.parent} is still going")
        before = _last_touched(path)
        wait = 2 * _LEASE_SECONDS
        held.enter_context(lease.acquire(timeout=wait, cancel_check=lambda: _last_touched(path) not in (before, None)))


def _last_touched(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return None


def _stop_if_replaced(loss: LeaseCompromise) -> None:
    """A run that was suspended for longer than its lease may wake to find another in its place."""
    path = Path(loss.lock_file)
    with suppress(OSError):
        if loss.token.encode() not in path.read_bytes():
            warn_once(f"another run has taken over {path.parent}, so this one stops")
            os.kill(os.getpid(), signal.SIGTERM)  # Not SIGINT, which a job in the background ignores.


def _tidy(work_dir: Path) -> None:
    for partial in run_files(work_dir, f".{'[0-9a-f]' * 32}.partial"):  # This is how `replacing` names them.
        with suppress(PermissionError):
            partial.unlink(missing_ok=True)
    place_deferred(work_dir)
    for name in ("last.ckpt", "best.ckpt"):
        wait_until_current(work_dir / name)
