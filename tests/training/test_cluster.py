import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lightning import Callback

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import load_config
from crayfish_mm.data.records import Record
from crayfish_mm.training.scaling import chosen_for, shares_statistics
from crayfish_mm.training.settings import Settings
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


FAST = "configs/dhbc/dhbc_fast.py"


def chosen(config, images, **changes):
    settings = chosen_for(Settings.of(load_config(config, changes)), [Record("a.jpg", b"", 640, 480, [])] * images)
    return settings.data.batch_size, round(settings.schedule.lr_scale, 2), shares_statistics(settings)


@pytest.mark.parametrize(
    ("config", "images", "changes", "expected"),
    [
        (FAST, 5000, {}, (4, 1, False)),
        (FAST, 5000, {"devices": 8}, (32, 2.83, True)),
        (FAST, 5000, {"devices": 4, "num_nodes": 2}, (32, 2.83, True)),
        (FAST, 600, {"devices": 8}, (16, 2, True)),  # 2,280 steps
        (FAST, 100, {"devices": 8}, (8, 1.41, True)),
        (FAST, 100, {"devices": 2}, (4, 1, True)),
        (FAST, 100, {"devices": 3}, (6, 1.22, True)),
        (FAST, 5000, {"devices": 2, "data.batch_size": 4}, (4, 1, True)),
        (FAST, 5000, {"devices": 2, "data.batch_size": 32}, (32, 1, False)),
        (FAST, 5000, {"devices": 2, "optimizer.type": "SGD", "sync_bn": False}, (8, 2, False)),
        ("configs/dhbc/dhbc_n_paper.py", 5000, {"devices": 8}, (16, 1, True)),
        ("configs/scm_detr/scm_detr_r18_paper.py", 5000, {"devices": 4}, (4, 1, True)),
    ],
)
def test_batch_rate_and_sync_bn_follow_the_devices_and_the_data(config, images, changes, expected):
    assert chosen(config, images, **changes) == expected


class StopAfterOneEpoch(Callback):
    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == 1:
            raise InterruptedError


def test_a_resume_keeps_the_batch_and_rate_that_were_chosen(data, tmp_path, capsys):
    changes = quick(data, tmp_path / "run") | {"data.batch_size": "auto", "data.batch_per_device": 3}
    with pytest.raises(InterruptedError):  # This is what two devices choose.
        train(
            load_config(DHBC, changes | {"data.batch_size": 4, "schedule.lr_scale": 1.15}),
            callbacks=[StopAfterOneEpoch()],
        )
    with pytest.raises(CrayfishError, match=r"among 3 devices, but only among 1, 2, 4\. A resumed run keeps"):
        train(load_config(DHBC, changes), devices=3, resume=True)
    capsys.readouterr()
    assert train(load_config(DHBC, changes), resume=True).metrics["epochs"] == 2
    assert "batches of 4, learning rate 0.00575 (0.005 x 1.15" in capsys.readouterr().out


@pytest.mark.slow
def test_two_devices_from_a_notebook(data, tmp_path):
    """Like a notebook, `python -c` has no file for Lightning to run again."""
    changes = quick(data, tmp_path / "run", epochs=1) | {"data.batch_size": "auto", "data.batch_per_device": 3}
    call = f"train({DHBC!r}, devices=2, cfg_options={changes})"
    program = f"from crayfish_mm import train; print('epochs:', {call}.metrics['epochs'])"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=240)
    assert "batches of 4 (2 on each device, SyncBN), learning rate 0.00577" in printed
    assert printed.endswith("epochs: 1\n")


def test_too_few_slurm_tasks_are_an_error_and_not_a_hang(data, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "1")
    with pytest.raises(CrayfishError, match="--ntasks-per-node=2"):
        train(load_config(DHBC, quick(data, tmp_path / "run") | {"devices": 2}))
