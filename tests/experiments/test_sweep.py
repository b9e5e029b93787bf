import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from crayfish_mm.cli import main
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import shipped_configs
from crayfish_mm.data.sample import write_sample
from crayfish_mm.experiments.sweep.plan import plan
from crayfish_mm.experiments.sweep.slurm import submit
from tests.toys import DHBC, as_options, quick, write_toys

ABLATION = "configs/sweeps/dhbc_ablation.py"
SWEEPS = sorted(shipped_configs().glob("sweeps/*.py"))


def shared(data, epochs=1):
    return {key: value for key, value in quick(data, None, epochs).items() if key != "work_dir"}


@pytest.mark.parametrize("path", SWEEPS, ids=lambda path: path.stem)
def test_shipped_sweeps_plan_three_seeds(path, toys, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "crayfish_mm.experiments.sweep.plan.build_detector", lambda *args: None
    )  # each has its own test
    sweep = plan(str(path), shared(toys), tmp_path)
    variants = json.loads((tmp_path / "sweep.json").read_text())["variants"]
    assert len(sweep.runs) == 3 * len(variants) == len({run.folder for run in sweep.runs})
    assert len({str(run.settings.model) for run in sweep.runs}) == len(variants)
    assert {run.settings.data.split.file for run in sweep.runs} == {str(tmp_path / "split.json")}


def test_folds_take_turns_as_val_and_share_the_test_images(toys, tmp_path):
    sweep = plan(ABLATION, shared(toys) | {"folds": 3, "seeds": [4]}, tmp_path)
    assert [(run.settings.seed, run.settings.data.split.fold) for run in sweep.runs[::4]] == [(4, 0), (4, 1), (4, 2)]
    splits = [json.loads(Path(run.settings.data.split.file).read_text()) for run in sweep.runs[::4]]
    assert splits[0]["test"] == splits[1]["test"] == splits[2]["test"]
    assert sorted(name for split in splits for name in split["val"]) == sorted(splits[0]["train"] + splits[0]["val"])


@pytest.mark.parametrize(
    ("path", "changes", "message"),
    [
        (DHBC, {}, "not a sweep"),
        (ABLATION, {"slurm.partiton": "a"}, "Did you mean 'partition'"),
        (ABLATION, {"model.backbone.prest": "a"}, "unknown key 'prest'"),
        (ABLATION, {"variants": {"A b": {"config": DHBC}, "a-b": {"config": DHBC}}}, "needs a name"),
        (ABLATION, {"folds": 2, "data.split.file": "mine.json"}, "cannot be combined"),
    ],
)
def test_mistakes_show_before_any_training(path, changes, message, toys, tmp_path):
    with pytest.raises(CrayfishError, match=message):
        plan(path, shared(toys) | changes, tmp_path)


def test_a_failure_stops_nothing_and_a_second_go_does_only_what_is_left(tmp_path, capsys):
    data, out = write_toys(tmp_path / "toys", 8), tmp_path / "out"
    variants = {"Broken": dict(config=DHBC, options={"data.mirror_pairs": [["disc", "gone"]]}), "好": dict(config=DHBC)}
    (tmp_path / "sweep.py").write_text(f"variants = {variants!r}", encoding="utf-8")
    arguments = ["sweep", str(tmp_path / "sweep.py"), "--work-dir", str(out), "--seeds", "0", *as_options(shared(data))]
    assert main(arguments) == 2
    assert "1 of 2 runs failed" in capsys.readouterr().err
    assert "no class 'gone'" in (out / "broken" / "seed0" / "train.log").read_text()
    assert json.loads((out / "好" / "seed0" / "metrics.json").read_text())["epochs"] == 1

    split = (out / "split.json").read_text()
    write_toys(data / "later", 4, seed=1)
    again = plan(str(tmp_path / "sweep.py"), shared(data) | {"seeds": [0]}, out)
    assert [run.variant for run in again.unfinished] == ["Broken"]
    assert (out / "split.json").read_text() == split
    with pytest.raises(CrayfishError, match=r"schedule\.epochs was 1 and is now 5"):
        plan(str(tmp_path / "sweep.py"), shared(data, epochs=5) | {"seeds": [0]}, out)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Stand-ins that note their arguments, one to a line. `srun` then waits, as training would."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for name, then in (("sbatch", "echo '71;cluster'"), ("scontrol", ""), ("srun", 'exec sleep "${LINGER:-0}"')):
        (folder / name).write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" > "$0.tmp"; mv "$0.tmp" "$0.args"\n{then}\n')
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def arguments(name):
        for _ in range(200):
            if (folder / f"{name}.args").exists():
                break
            time.sleep(0.05)
        return (folder / f"{name}.args").read_text().splitlines()

    return arguments


def test_an_array_task_requeues_only_itself_and_names_stay_text(slurm, toys, tmp_path):
    out = tmp_path / "it's $(touch hacked) 100%"
    changes = {"seeds": [0], "devices": 2, "accelerator": "auto", "slurm.most_at_once": 2, "slurm.partition": "gpu"}
    sweep = plan(ABLATION, shared(toys) | changes, out)
    (sweep.runs[0].folder / "metrics.json").touch()
    assert submit(sweep) == "71"
    assert {"--array=0-2%2", "--ntasks-per-node=2", "--gres=gpu:2", "--partition=gpu"} <= set(slurm("sbatch"))

    task = {"SLURM_ARRAY_JOB_ID": "71", "SLURM_ARRAY_TASK_ID": "2", "SLURM_CPUS_PER_TASK": "8", "LINGER": "5"}
    with subprocess.Popen(["bash", slurm("sbatch")[-1]], env=os.environ | task, cwd=tmp_path) as script:
        assert slurm("srun")[2:] == sweep.runs[3].command
        script.send_signal(signal.SIGUSR1)
        assert slurm("scontrol") == ["requeue", "71_2"]
    assert not (tmp_path / "hacked").exists()


def test_slurm_train_asks_for_a_task_per_gpu(slurm):
    script = Path(__file__).parents[2] / "tools" / "slurm_train.sh"
    arguments = ["gpu", "my job", DHBC, "my dir", "--data", "my data"]
    subprocess.run([script, *arguments], env=os.environ | {"GPUS": "16", "PYTHON": sys.executable}, check=True)
    asked = slurm("srun")
    assert {"--nodes=2", "--ntasks-per-node=8", "--gres=gpu:8", "--job-name=my job"} <= set(asked)
    expected = [DHBC, "--work-dir", "my dir", "--resume", "--devices", "8", "--num-nodes", "2", "--data", "my data"]
    assert asked[asked.index("train") + 1 :] == expected


@pytest.mark.slow
@pytest.mark.parametrize("path", SWEEPS, ids=lambda path: path.stem)
def test_every_sweep_completes_an_epoch(path, tmp_path, command):
    data = write_sample(tmp_path / "data", 6, sex=path.stem.startswith("scm"))
    summary = command("sweep", path, "--work-dir", tmp_path / "out", "--seeds", 0, *as_options(shared(data)))
    assert len(list(tmp_path.glob("out/*/seed0/metrics.json"))) == summary["runs"]
    for checkpoint in tmp_path.rglob("*.ckpt"):
        checkpoint.unlink()
