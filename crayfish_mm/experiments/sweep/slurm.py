"""Submitting a sweep as a SLURM job array."""

import shlex
import shutil
import subprocess
from pathlib import Path

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import replacing
from crayfish_mm.experiments.sweep.plan import Sweep
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.training.downloads import is_address
from crayfish_mm.training.fit import load_pretrained
from crayfish_mm.training.starting_weights import read_starting_weights

_SCRIPT = """\
#!/bin/bash
# One task for each unfinished run of a crayfish_mm sweep. A task that starts again resumes after its last whole epoch.
#SBATCH --requeue
#SBATCH --signal=B:USR1@60
#SBATCH --open-mode=append

# The signal comes a minute before the time limit. The plain job id could name the whole array.
trap 'scontrol requeue "${{SLURM_ARRAY_JOB_ID}}_${{SLURM_ARRAY_TASK_ID}}"' USR1
export HF_HUB_OFFLINE=1 PYTHONUNBUFFERED=1
# In the background, or the shell would not see the signal until training had ended.
run() {{ srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 "${{@:2}}" >>"$1" 2>&1 & }}

case "$SLURM_ARRAY_TASK_ID" in
{tasks}
esac
wait $!
"""


def submit(sweep: Sweep) -> str:
    """Submit the unfinished runs, and return the array's job id.

    Pretrained weights are fetched into the user's cache here, since compute nodes often have no network.
    """
    runs, slurm = sweep.unfinished, sweep.slurm
    shapes = {(run.settings.num_nodes, run.settings.devices, run.settings.accelerator) for run in runs}
    if len(shapes) > 1:
        raise CrayfishError("the runs of one job array need the same num_nodes, devices and accelerator")
    ((nodes, devices, accelerator),) = shapes
    if not shutil.which("sbatch"):
        raise CrayfishError("--slurm needs SLURM's `sbatch`, which is not on the PATH; run this on a login node")
    for settings in {run.variant: run.settings for run in runs}.values():
        if is_address(settings.load_from):
            read_starting_weights(settings.load_from)
        elif not settings.load_from:
            load_pretrained(build_detector(settings.model, 1))

    tasks = (f"{i}) run {shlex.join([str(run.folder / 'train.log'), *run.command])} ;;" for i, run in enumerate(runs))
    script = sweep.folder / "sweep.sbatch"
    with replacing(script) as partial:
        partial.write_text(_SCRIPT.format(tasks="\n".join(tasks)), encoding="utf-8")
    # Users' values go as arguments, which no shell reads.
    options = {
        "job-name": f"crayfish-{sweep.folder.name}",
        "array": f"0-{len(runs) - 1}" + (f"%{slurm.most_at_once}" if slurm.most_at_once else ""),
        "output": Path(str(sweep.folder).replace("%", "%%"), "slurm-%A_%a.out"),
        "partition": slurm.partition,
        "time": slurm.time,
        "nodes": nodes,
        "ntasks": nodes * devices,
        "ntasks-per-node": devices,
        "cpus-per-task": slurm.cpus_per_task,
        "gres": None if accelerator == "cpu" else f"gpu:{devices}",
    }
    arguments = [f"--{name}={value}" for name, value in options.items() if value]
    done = subprocess.run(
        ["sbatch", "--parsable", *arguments, *slurm.sbatch_args, script], capture_output=True, text=True
    )
    if done.returncode:
        raise CrayfishError(f"{done.stderr.strip()}\nThe request was: {shlex.join([*arguments, *slurm.sbatch_args])}")
    return done.stdout.strip().partition(";")[0]
