import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from crayfish_mm.cli import main
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import Photo, read_image
from crayfish_mm.config import load_config
from crayfish_mm.data.formats import read_dataset
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.experiments import heatmap
from crayfish_mm.experiments.heatmap import GradCam
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.training.settings import Settings
from tests.models.test_rtdetr import TINY
from tests.toys import as_options, quick, write_toys

DETR = "configs/scm_detr/scm_detr_r18.py"
TINY_DETR = {f"model.{key}": value for key, value in (TINY | {"decoder.queries": 20}).items()}
TINY_DETR["model.backbone.pretrained"] = False


def assert_heat_falls_on_objects(checkpoint, folder):
    """On new images, a class's box is hotter than the rest, and than the other class's box."""
    records = read_dataset(write_toys(folder, 6, seed=3)).records
    for label in checkpoint.card.classes:
        cam, own, other, ground = GradCam(checkpoint, label=label), [], [], []
        for record in records:
            heat = np.asarray(Image.fromarray(cam(read_image(record.source))).resize((record.width, record.height)))
            outside = np.ones(heat.shape, bool)
            for each in record.instances:
                x1, y1, x2, y2 = map(round, each.box)
                (own if each.label == label else other).append(heat[y1:y2, x1:x2].mean())
                outside[y1:y2, x1:x2] = False
            ground.append(heat[outside].mean())
        assert np.mean(own) > 2 * max(np.mean(other), np.mean(ground))


def test_a_yolos_heat_falls_on_the_objects(toy_run, tmp_path):
    assert_heat_falls_on_objects(Checkpoint.read(toy_run / "best.ckpt"), tmp_path / "new")


@pytest.mark.slow
def test_a_detrs_heat_falls_on_the_objects(toys, tmp_path):
    changes = {"data.img_size": 96, "schedule.val_interval": 30, "data.augment": [dict(type="RandomFlip")]}
    options = quick(toys, tmp_path / "run", epochs=30) | TINY_DETR | changes | {"optimizer.lr": 0.004}
    assert main(["train", DETR, *as_options(options)]) == 0
    assert_heat_falls_on_objects(Checkpoint.read(tmp_path / "run" / "best.ckpt"), tmp_path / "new")


class Quadrants(nn.Module):
    """Its map is the mean red and green of each quadrant, and its one logit is 2 red - green of the first quadrant."""

    def __init__(self):
        super().__init__()
        self.neck = nn.AvgPool2d(32)

    def forward(self, images):
        red, green = self.neck(images[:, :2] / 100)[0, :, 0, 0]
        return {"scores": (2 * red - green).sigmoid().view(1, 1, 1)}


def test_both_forms_on_a_worked_case(monkeypatch, tmp_path):
    monkeypatch.setattr(Checkpoint, "detector", lambda self: Quadrants())
    checkpoint = Checkpoint(tmp_path, ModelCard(["claw"], 64, "letterbox", None, 0.5, {}, {}, decoder="boxes"), {})
    quadrants = np.uint8([[[100, 100, 0], [100, 0, 0]], [[0, 100, 0], [50, 50, 0]]])
    photo = Photo(quadrants.repeat(32, 0).repeat(32, 1), 64, 64)
    assert GradCam(checkpoint, pooled=True)(photo)[::63, ::63] == pytest.approx(np.array([[0.5, 1], [0, 0.25]]))
    assert GradCam(checkpoint)(photo)[::63, ::63] == pytest.approx(np.array([[1, 0], [0, 0]]))
    assert not GradCam(replace(checkpoint, card=replace(checkpoint.card, threshold=0.9)))(photo).any()
    monkeypatch.setattr(Quadrants, "forward", torch.no_grad()(Quadrants.forward))
    with pytest.raises(CrayfishError, match="no Grad-CAM for this model"):
        GradCam(checkpoint)(photo)


def test_both_families_side_by_side_with_true_boxes(toy_run, toys, tmp_path, command, monkeypatch):
    yolo, settings = Checkpoint.read(toy_run / "best.ckpt"), Settings.of(load_config(DETR, TINY_DETR))
    card = replace(yolo.card, config=settings.plain(), resize="stretch", nms_iou=None, threshold=0.0, decoder="boxes")
    Checkpoint(tmp_path / "detr.ckpt", card, build_detector(settings.model, 2).state_dict()).write()
    arguments = ["heatmap", yolo.path, tmp_path / "detr.ckpt", "--names", "YOLO", "$小龙虾$", "--out", tmp_path / "out"]
    made = command(*arguments, "--images", toys / "000.jpg")
    assert made["warnings"] == []
    assert Image.open(made["sheet"]).width > 2 * Image.open(made["sheet"]).height

    rows = []
    monkeypatch.setattr(heatmap, "plot_panels", lambda path, panels, heat: rows.append(panels[0]))
    made = command(*arguments, "--images", toys, "--limit", 2)
    assert (made["of"], len(made["files"])) == (len(card.images["val"]), 2)
    val = json.loads((toy_run / "split.json").read_text())["val"]
    first = next(record for record in read_dataset(toys).records if record.name in val)
    assert [panel.title for panel in rows[0]] == ["Image", "YOLO", "$小龙虾$"]
    assert all(panel.marks == {"true box": [each.box for each in first.instances]} for panel in rows[0])

    (tmp_path / "bare").mkdir()
    shutil.copy(toys / "000.jpg", tmp_path / "bare")
    command(*arguments, "--images", tmp_path / "bare")
    assert [panel.marks for panel in rows[-1]] == [{}] * 3


def test_mistakes_are_named(toy_run, toys, tmp_path, capsys):
    for more, message in (
        (["--layer", "nek"], "Did you mean 'neck'?"),
        (["--class", "disk"], "Did you mean 'disc'?"),
        (["--out", toys / "heat"], "lies in the folder of images"),
        (["--images", tmp_path / "nowhere"], "no such file or folder"),
    ):
        arguments = ["heatmap", toy_run / "best.ckpt", "--images", toys, "--out", tmp_path / "out", *more]
        assert main(list(map(str, arguments))) == 2
        assert message in capsys.readouterr().err
