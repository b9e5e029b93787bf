from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from lightning import Callback

from crayfish_mm import Predictor
from crayfish_mm.config import load_config
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.training.datamodule import stack_images
from crayfish_mm.training.settings import Settings
from crayfish_mm.workflows.train import train
from tests.toys import DHBC, quick

pytestmark = pytest.mark.gpu


class Gradients(Callback):
    """Keeps each optimiser step's accumulated gradient, as one vector."""

    def __init__(self):
        self.steps = []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.steps.append(torch.cat([p.grad.flatten().cpu() for p in module.parameters() if p.grad is not None]))


@pytest.mark.parametrize("accumulate", [1, 4])
@pytest.mark.parametrize("backbone", [{}, {"model.backbone": dict(type="mmdet.ResNet", depth=18, with_cp=True)}])
def test_cuda_graphs_give_the_gradients_of_eager_steps(accumulate, backbone, toys, tmp_path):
    """The rate is too small to move the weights, so every step can be compared. Workers pin memory meanwhile."""
    eager, graphed = Gradients(), Gradients()
    for graph, gradients in ((False, eager), (True, graphed)):
        changes = {"accelerator": "cuda", "cuda_graph": graph, "precision": "float32", "data.workers": 2} | backbone
        changes |= {"optimizer": dict(type="SGD", lr=1e-20), "schedule.accumulate": accumulate, "data.img_size": 128}
        train(load_config(DHBC, quick(toys, tmp_path / str(graph), epochs=2) | changes), callbacks=[gradients])
    assert len(eager.steps) >= 4
    for found, wanted in zip(graphed.steps, eager.steps, strict=True):
        assert (found - wanted).norm() < 0.03 * wanted.norm()


def test_a_model_learnt_on_the_gpu_predicts_alike_on_the_cpu(toys, tmp_path):
    changes = {"accelerator": "cuda", "data.img_size": 96, "data.workers": 2, "schedule.val_interval": 40}
    metrics = train(load_config(DHBC, quick(toys, tmp_path, epochs=40) | changes)).metrics
    assert metrics["segm_mAP_50"] > 0.8
    on_gpu = Predictor(tmp_path / "best.ckpt", max_det=1, device="cuda")(toys / "000.jpg")
    on_cpu = Predictor(tmp_path / "best.ckpt", conf=0.01, device="cpu", precision="float32")(toys / "000.jpg")
    assert abs(on_cpu.boxes - on_gpu.boxes).max(axis=1).min() < 3


@pytest.mark.parametrize("config", [DHBC, "configs/scm_detr/scm_detr_r18_paper.py"])
@pytest.mark.parametrize("gpu", [0, 1])
def test_graphs_batches_and_threads_predict_as_single_eager_passes_do(config, gpu, tmp_path):
    if gpu >= torch.cuda.device_count():
        pytest.skip("needs two GPUs")
    values = Settings.of(load_config(config, {"data.img_size": 128})).plain()
    detector = build_detector(values["model"], 2)
    images = list(np.random.default_rng(0).integers(256, size=(5, 128, 128, 3), dtype=np.uint8))
    for _ in range(100):  # for BN statistics with which the outputs depend on the input
        detector.cuda().extract_feat(stack_images(images).cuda())

    def predictor(graph):
        card = ModelCard(
            ["a", "b"], 128, "stretch", None, 0, values | {"cuda_graph": graph}, {}, decoder=detector.decoder_kind
        )
        checkpoint = Checkpoint(tmp_path, card, detector.state_dict())
        return Predictor(checkpoint, max_det=5, device=f"cuda:{gpu}", precision="float32")

    graphed, eager = predictor(True), predictor(False)
    wanted = np.array([eager(image).scores for image in images])
    assert np.ptp(wanted[:, 0]) > 0.02 * wanted.max()
    with ThreadPoolExecutor(len(images)) as pool:
        threaded = [list(pool.map(graphed, images)) for _ in range(10)]
    for found in (*threaded, *(graphed.batch(images) for _ in range(4))):
        assert np.array([result.scores for result in found]) == pytest.approx(wanted, rel=0.01)
    assert (len(graphed.network._graphs), len(eager.network._graphs)) == (2, 0)
