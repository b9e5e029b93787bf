import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import load_config
from crayfish_mm.workflows.train import train
from tests.toys import DHBC, as_options, quick, write_toys

TRAIN = [sys.executable, "-m", "crayfish_mm", "train", DHBC]


@pytest.fixture
def data(tmp_path):
    return write_toys(tmp_path / "toys", 10)


@pytest.mark.parametrize("launcher", ["dist_train.sh", pytest.param("crayfish", marks=pytest.mark.slow)])
def test_two_nodes_on_loopback_train_together(launcher, data, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    script = [Path(__file__).parents[2] / "tools" / "dist_train.sh", DHBC, "1"]
    command = [*(script if launcher == "dist_train.sh" else [*TRAIN, "--num-nodes", "2"])]
    command += as_options(quick(data, tmp_path / "run", epochs=1))
    shared = {"NNODES": "2", "MASTER_ADDR": "127.0.0.1", "PORT": port, "MASTER_PORT": port, "PYTHON": sys.executable}
    shared |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    nodes = [
        subprocess.Popen(command, env=os.environ | shared | {"NODE_RANK": rank}, stdout=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    try:
        first, second = (node.communicate(timeout=240)[0] for node in nodes)
    finally:
        for node in nodes:
            node.terminate()
    assert [node.returncode for node in nodes] == [0, 0]
    assert "Training on 2 x cpu" in first
    assert "mAP" in first
    assert "mAP" not in second


def test_a_killed_run_resumes_to_the_same_weights(data, tmp_path):
    whole, broken = (quick(data, tmp_path / name, epochs=6) for name in ("whole", "broken"))
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    with subprocess.Popen([*TRAIN, *as_options(broken)], stdout=subprocess.PIPE, env=os.environ | threads) as process:
        next(line for line in process.stdout if line.startswith(b"epoch 1/"))
        process.kill()
    assert not (tmp_path / "broken" / "metrics.json").exists()
    for changes in (whole, broken):
        train(load_config(DHBC, changes), resume=True)
    weights = (
        torch.load(tmp_path / name / "last.ckpt", weights_only=True)["state_dict"] for name in ("whole", "broken")
    )
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_too_few_slurm_tasks_are_an_error_and_not_a_hang(data, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "1")
    with pytest.raises(CrayfishError, match="--ntasks-per-node=2"):
        train(load_config(DHBC, quick(data, tmp_path / "run") | {"devices": 2}))
