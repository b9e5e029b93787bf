"""Running a sweep on this machine."""

import os
import subprocess

from crayfish_mm.experiments.sweep.plan import Run, Sweep


def run_here(sweep: Sweep) -> list[Run]:
    """Returns the runs that failed. Each has a process of its own, so that one which dies cannot stop the rest."""
    waiting = sweep.unfinished
    for number, run in enumerate(waiting, 1):
        print(f"\n[{number}/{len(waiting)}] {run.variant}, {run.folder.name}", flush=True)
        with (
            (run.folder / "train.log").open("a", encoding="utf-8", buffering=1) as log,
            subprocess.Popen(
                run.command,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"},
            ) as process,
        ):
            for line in process.stdout or ():
                log.write(line)
                print(line, end="", flush=True)
    return sweep.unfinished
