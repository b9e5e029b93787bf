import csv

import numpy as np
import pytest

from crayfish_mm import Predictor
from crayfish_mm.config import load_config
from crayfish_mm.experiments.train import train
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.runtime.card import ModelCard
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.training.datamodule import stack_images
from crayfish_mm.training.settings import Settings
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


@pytest.mark.parametrize("config", [DHBC, "configs/scm_detr/scm_detr_r18_paper.py"])
def test_graphs_and_batches_predict_as_single_eager_passes_do(config, tmp_path):
    values = Settings.of(load_config(config, {"data.img_size": 128})).plain()
    detector = build_detector(values["model"], 2)
    images = list(np.random.default_rng(0).integers(256, size=(5, 128, 128, 3), dtype=np.uint8))
    for _ in range(100):  # for BN statistics with which the outputs depend on the input
        detector.cuda().extract_feat(stack_images(images).cuda())
    checkpoint = Checkpoint(tmp_path, ModelCard(["a", "b"], 128, "stretch", None, 0, values, {}), detector.state_dict())
    graphed, eager = (Predictor(checkpoint, max_det=5, device="cuda", precision="float32") for _ in range(2))
    eager.network.detector.graphable = False
    wanted = np.array([eager(image).scores for image in images])
    assert np.ptp(wanted[:, 0]) > 0.02 * wanted.max()
    for found in ([graphed(image) for image in images], *(graphed.batch(images) for _ in range(4))):
        assert np.array([result.scores for result in found]) == pytest.approx(wanted, rel=0.01)
    assert len(graphed.network._graphs) == 2
