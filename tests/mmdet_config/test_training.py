"""MMDetection's own configs, through the commands."""

import csv
import json

import pytest
import torch
from lightning import Callback

from crayfish_mm import Predictor, train
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import read_saved_config
from crayfish_mm.experiments.sweep.plan import plan
from tests.mmdet_config.tutorial import DINO, MASK_RCNN, RTMDET, SMALL, write_config

QUICK = {"accelerator": "cpu", "data.workers": 0, "data.split.find_copies": False}


def test_the_tutorials_config_trains_and_serves_the_other_commands(coco, tmp_path, command, capsys):
    more = """
train_cfg = dict(max_epochs=1)
default_hooks = dict(checkpoint=dict(interval=3))
test_pipeline = [dict(type="LoadImageFromFile", backend_args={{_base_.backend_args}}),
                 dict(type="Resize", scale=(160, 96), keep_ratio=True), dict(type="PackDetInputs")]
_base_.train_dataloader.dataset.pipeline[2].scale = (160, 96)
val_dataloader["dataset"]["pipeline"] = test_pipeline
"""
    config, run = write_config(tmp_path, data=coco, more=more), tmp_path / "run"
    metrics = command("train", config, "--work-dir", run, "--cfg-options", "optim_wrapper.optimizer.lr=0.001")
    assert (list(metrics["per_class"]), metrics["images"], "segm_mAP" in metrics) == (["disc", "bar"], 3, True)
    split, saved = json.loads((run / "split.json").read_text()), read_saved_config(run / "config.py")
    assert (split["train"][0], split["val"][0], split["test"]) == ("north/photos/000.jpg", "south/photos/000.jpg", [])
    # Most toys are 4:3, so 96 px across makes them 128 px long.
    assert (saved["data"]["img_size"], saved["data"]["batch_size"], saved["optimizer"]["lr"]) == (128, 2, 0.001)
    for name in ("best.ckpt", "last.ckpt"):
        assert not any(secret.encode() in (run / name).read_bytes() for secret in (str(coco), "north", str(tmp_path)))

    assert command("test", run / "best.ckpt")["bbox_mAP"] == metrics["bbox_mAP"]
    other = ["test_dataloader.dataset.ann_file=east/labels.json", "test_dataloader.dataset.data_prefix.img=east/photos"]
    tested = command("test", config, run / "best.ckpt", "--cfg-options", *other)
    assert (tested["split"], tested["images"]) == ("test", 2)
    assert command("test", run / "best.ckpt", "--data", coco / "east")["images"] == 2
    of_config = command("info", config, "--img-size", 128)
    assert (of_config["num_classes"], of_config["params"]) == (2, command("info", run / "best.ckpt")["params"])


@pytest.mark.parametrize("base", [base for base in SMALL if base != MASK_RCNN])
def test_families_train_and_predict(base, coco, tmp_path):
    config = write_config(tmp_path, base, data=None if "yolox" in base else coco)
    data = coco / "north" if "yolox" in base else None
    run = train(config, data, epochs=2, img_size=96, batch_size=3, work_dir=tmp_path / "run", cfg_options=QUICK)
    with (run.work_dir / "log.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 2
    assert all(0 < float(row["loss_cls"]) < 1000 for row in rows)
    predictor = Predictor(run.best, conf=0)
    predictor.network.detector.drop_score_threshold()
    found = predictor(coco / "south" / "photos" / "000.jpg")
    assert len(found.boxes) and set(found.labels) <= {"disc", "bar", "tray"}


class StopInSecondEpoch(Callback):
    def on_train_batch_end(self, trainer, *args):
        if trainer.current_epoch == 1:
            raise InterruptedError


@pytest.mark.parametrize("base", [RTMDET, pytest.param(DINO, marks=pytest.mark.slow)])
def test_a_resumed_run_goes_on_exactly(base, coco, tmp_path):
    config = write_config(tmp_path, base, coco, "optim_wrapper = dict(accumulative_counts=2)")
    options = {"epochs": 3, "img_size": 64, "cfg_options": QUICK, "resume": True}
    with pytest.raises(InterruptedError):
        train(config, work_dir=tmp_path / "broken", callbacks=[StopInSecondEpoch()], **options)
    runs = [train(config, work_dir=tmp_path / name, **options) for name in ("broken", "whole")]
    torch.testing.assert_close(*(torch.load(run.last)["state_dict"] for run in runs), rtol=0, atol=0)


def test_a_sweep_takes_either_sides_keys(coco, tmp_path):
    config = write_config(tmp_path, data=coco)
    (tmp_path / "sweep.py").write_text(
        "variants = dict(a=dict(config='mine.py'), b=dict(config='mine.py', options={'optim_wrapper.optimizer.lr': 1}))"
    )
    changes = {"seeds": [0], "schedule.epochs": 3, "train_dataloader.batch_size": 3, "devices": 2}
    settings = [run.settings for run in plan(str(config.with_name("sweep.py")), changes, tmp_path / "runs").runs]
    assert [(each.optimizer["lr"], each.schedule.epochs, each.data.batch_size) for each in settings] == [
        (0.02, 3, 6),
        (1, 3, 6),
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"val_dataloader.dataset.ann_file": "south/lables.json"}, "lables.json: no such annotation file for val"),
        ({"train_dataloader.dataset.data_prefix.img": "north"}, "its image '000.jpg' is not in .*north"),
        (
            {f"{split}_dataloader.dataset.metainfo.classes": ("disk", "bar") for split in ("train", "val")},
            "class 'disk', which the labels do not have. Did you mean 'disc'",
        ),
        ({"train_dataloader.dataset.pipeline.3.type": "Albu"}, "Albu is not supported.*data.augment"),
        ({"train_dataloader.dataset.pipeline.3.direction": "sideways"}, "RandomFlip cannot run.*sideways"),
        ({"param_scheduler": dict(type="ReduceOnPlateauLR")}, "not supported.*schedule.patience"),
        ({"param_scheduler.1.type": "os.getcwd"}, "unknown type 'os.getcwd'"),
        ({"optim_wrapper.paramwise_cfg.norm_decay": 0}, "Did you mean 'norm_decay_mult'"),
    ],
)
def test_mistakes_that_show_at_the_start_of_a_run(changes, message, coco, tmp_path):
    with pytest.raises(CrayfishError, match=message):
        train(write_config(tmp_path, data=coco), work_dir=tmp_path / "run", cfg_options=QUICK | changes)


@pytest.mark.slow
def test_rtmdet_ins_learns_the_toys_with_its_own_recipe(toys, tmp_path):
    small = {"model.backbone.init_cfg": None, "model.backbone.widen_factor": 0.125, "model.test_cfg.max_per_img": 20}
    options = {"epochs": 30, "img_size": 128, "batch_size": 4, "cfg_options": small | {"param_scheduler.0.end": 20}}
    run = train("mmdet::rtmdet/rtmdet-ins_tiny_8xb32-300e_coco.py", toys, work_dir=tmp_path / "run", **options)
    assert run.metrics["segm_mAP_50"] > 0.8
