import csv

import pytest

from crayfish_mm import Predictor
from crayfish_mm.config import load_config
from crayfish_mm.experiments.train import train
from tests.toys import DHBC, quick

pytestmark = pytest.mark.gpu


def test_cuda_graphs_train_as_eager_steps_do(toys, tmp_path):
    losses = []
    for graph in (False, True):
        changes = {"accelerator": "cuda", "cuda_graph": graph, "precision": "float32", "schedule.clip_norm": 1}
        changes |= {"optimizer": dict(type="SGD", lr=0.003), "schedule.accumulate": 2, "data.img_size": 128}
        train(load_config(DHBC, quick(toys, tmp_path / str(graph), epochs=3) | changes), "")
        with (tmp_path / str(graph) / "log.csv").open(encoding="utf-8-sig") as file:
            losses.append([float(row[name]) for row in csv.DictReader(file) for name in row if name.startswith("loss")])
    assert losses[1] == pytest.approx(losses[0], rel=0.03)


def test_a_model_learnt_on_the_gpu_predicts_alike_on_the_cpu(toys, tmp_path):
    changes = {"accelerator": "cuda", "data.img_size": 96, "data.workers": 2, "schedule.val_interval": 40}
    metrics = train(load_config(DHBC, quick(toys, tmp_path, epochs=40) | changes), "")
    assert metrics["segm_mAP_50"] > 0.8
    on_gpu = Predictor(tmp_path / "best.ckpt", max_det=1, device="cuda")(toys / "000.jpg")
    on_cpu = Predictor(tmp_path / "best.ckpt", conf=0.01, device="cpu", precision="float32")(toys / "000.jpg")
    assert abs(on_cpu.boxes - on_gpu.boxes).max(axis=1).min() < 3
