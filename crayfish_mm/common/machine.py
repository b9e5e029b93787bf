"""The cores and memory that this process has."""

import os
import sys
from pathlib import Path


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def peak_memory_mb() -> int | None:
    """The most resident memory so far, in units of 2^20 bytes; None on Windows."""
    if sys.platform == "win32":
        return None
    if sys.platform == "linux":  # There, `getrusage` would count the peak of the process that started this one.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) >> 10
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 20
