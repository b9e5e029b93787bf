"""Against a running SLURM whose nodes see pytest's temporary folder. $CRAYFISH_TEST_PARTITION names the partition."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.toys import DHBC, as_options, quick, write_toys

PARTITION = os.environ.get("CRAYFISH_TEST_PARTITION")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PARTITION, reason="$CRAYFISH_TEST_PARTITION is not set")]


def wait_for(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_a_sweep_survives_the_requeue_of_one_task(tmp_path, command):
    changes = quick(write_toys(tmp_path / "toys", 10), None, epochs=8)
    changes |= {"slurm.partition": PARTITION, "slurm.cpus_per_task": 1, "variants": {"DHBC": {"config": DHBC}}}
    sweep = ["sweep", "configs/sweeps/dhbc_ablation.py", "--work-dir", tmp_path / "out", "--seeds", 0, 1, "--slurm"]
    job = command(*sweep, *as_options(changes))["job"]
    untouched, requeued = sorted(tmp_path.glob("out/dhbc/seed*"))
    wait_for((requeued / "last.ckpt").exists)
    subprocess.run(["scancel", "--batch", "--signal=USR1", f"{job}_1"], check=True)  # as before the time limit
    wait_for(lambda: not subprocess.run(["squeue", "--noheader", "--jobs", job], capture_output=True).stdout)
    logs = [(run / "train.log").read_text() for run in (untouched, requeued)]
    assert ["Resuming after epoch" in log for log in logs] == [False, True]
    assert all("epoch 8/8" in log for log in logs)
    assert command(*sweep, *as_options(changes))["started"] == 0


def test_slurm_train_runs_two_tasks(tmp_path):
    script, changes = (
        Path(__file__).parents[2] / "tools" / "slurm_train.sh",
        quick(write_toys(tmp_path / "toys", 10), None),
    )
    asked = {"GPUS": "2", "GRES": "none", "CPUS_PER_TASK": "1", "PYTHON": sys.executable}
    arguments = [script, PARTITION, "test", DHBC, tmp_path / "run", *as_options(changes)]
    done = subprocess.run(arguments, env=os.environ | asked, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Training on 2 x cpu") == 1
    assert (tmp_path / "run" / "metrics.json").exists()
