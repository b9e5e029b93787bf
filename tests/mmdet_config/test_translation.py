import pytest
import torch

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.notices import warn_once
from crayfish_mm.config import load_config
from crayfish_mm.mmdet_config.translate import OUR_KEYS
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.training.settings import Settings
from tests.mmdet_config.tutorial import MASK_RCNN, RTMDET, write_config


def settings_of(folder, more="", changes=None, base=MASK_RCNN, data=None):
    return Settings.of(load_config(write_config(folder, base, data, more), changes))


def test_the_translation_knows_all_our_keys():
    assert set(Settings.model_fields) == OUR_KEYS


def test_a_stock_config_keeps_its_recipe_and_lists_what_is_unused_once(capsys):
    warn_once.cache_clear()
    for _ in range(2):
        settings = Settings.of(load_config(f"mmdet::{MASK_RCNN}"))
    schedule, data = settings.schedule, settings.data
    assert settings.optimizer == dict(type="SGD", lr=0.02, momentum=0.9, weight_decay=0.0001)
    assert (schedule.epochs, schedule.clip_norm, schedule.ema_decay, schedule.patience) == (12, None, 0, None)
    assert (data.root, data.batch_size, data.img_size, data.max_short_side) == (None, 2, 1344, 800)
    assert (settings.model["type"], settings.precision, data.train_on_empty) == ("mmdet.MaskRCNN", "float32", False)
    (line,) = capsys.readouterr().err.splitlines()
    assert "default_hooks; env_cfg" in line


def test_options_in_either_sides_keys(tmp_path):
    theirs = {"optim_wrapper.type": "AmpOptimWrapper", "randomness.seed": 7, "train_dataloader.batch_size": 3}
    settings = settings_of(tmp_path, changes=theirs | {"devices": 4, "auto_scale_lr.enable": True, "optimizer.lr": 0.5})
    assert (settings.precision, settings.seed, settings.data.batch_size) == ("auto", 7, 12)
    assert (settings.optimizer["lr"], settings.optimizer["momentum"], settings.schedule.lr_scale) == (0.5, 0.9, 12 / 16)
    total = settings_of(tmp_path, changes={"devices": 4, "data.batch_size": 8, "data.img_size": 320})
    assert (total.data.batch_size, total.schedule.lr_scale, total.data.max_short_side) == (8, 1, None)


def test_our_keys_in_the_file_win_over_their_base(tmp_path):
    more = (
        "data = dict(img_size=256, augment=[dict(type='Mosaic')])\noptimizer = dict(type='Muon', lr=1, weight_decay=0)"
    )
    settings = settings_of(tmp_path, more, base=RTMDET)
    assert (settings.data.img_size, settings.data.augment, settings.data.batch_size) == (256, [{"type": "Mosaic"}], 32)
    assert (settings.optimizer, settings.sync_bn) == (dict(type="Muon", lr=1, weight_decay=0), True)


def test_their_keys_win_over_our_base_and_change_nothing_else(tmp_path):
    base = "crayfish_mm::dhbc/dhbc_n.py"
    (tmp_path / "mine.py").write_text(
        f"_base_ = {base!r}\nmax_epochs = 7\ntrain_cfg = dict(max_epochs=max_epochs)\n"
        "optim_wrapper = dict(optimizer=dict(lr=0.1))\ntrain_dataloader = dict(batch_size=2)"
    )
    same = {"schedule.epochs": 7, "optimizer.lr": 0.1, "data.batch_size": 2}
    assert Settings.of(load_config(tmp_path / "mine.py")) == Settings.of(load_config(base, same))


def test_wrapped_and_joined_data_sets(coco, tmp_path):
    more = """
def _part(name):
    return dict(type="CocoDataset", ann_file=data_root + name + "/labels.json", data_prefix=dict(img=data_root + name))
train_dataloader = dict(dataset=dict(_delete_=True, type="RepeatDataset", times=3,
                                     dataset=dict(type="ConcatDataset", datasets=[_part("north"), _part("east")])))
"""
    data = settings_of(tmp_path, more, data=coco).data
    files = [(each.split, each.labels) for each in data.read.files]
    assert files == [("train", "north/labels.json"), ("train", "east/labels.json"), ("val", "south/labels.json")]
    assert (data.root, data.repeat) == (str(coco), 3)


def test_other_data_is_read_by_the_configs_files_only_if_it_has_them(coco, tmp_path):
    moved = settings_of(tmp_path, changes={"data.root": str(coco)}, data=tmp_path / "gone").data
    assert (moved.root, [each.images for each in moved.read.files]) == (str(coco), ["north/photos", "south/photos"])
    other = settings_of(tmp_path, changes={"data.root": str(coco / "east")}, data=coco).data
    assert (other.read.files, other.read.classes) == ((), ("disc", "bar"))


def test_files_that_are_given_by_full_paths(coco, toys, tmp_path):
    paths = {"ann_file": str(coco / "north" / "labels.json"), "data_prefix.img": str(coco / "north" / "photos")}
    changes = {f"train_dataloader.dataset.{key}": path for key, path in paths.items()}
    for root, expected in ((None, ["labels.json"]), (coco, ["north/labels.json"]), (toys, [])):
        data = settings_of(tmp_path, changes=changes | ({"data.root": str(root)} if root else {})).data
        assert (data.root, [each.labels for each in data.read.files]) == (str(root or coco / "north"), expected)


def test_back_ends_and_hooks_become_loggers_and_callbacks(tmp_path):
    more = """
visualizer = dict(vis_backends=[dict(type="WandbVisBackend", init_kwargs=dict(project="p")),
                                dict(type="MLflowVisBackend", exp_name="e")])
default_hooks = dict(stop=dict(type="EarlyStoppingHook", monitor="coco/segm_mAP", patience=3))
loggers = [dict(type="CSVLogger")]
"""
    settings = settings_of(tmp_path, more)
    expected = [dict(type="WandbLogger", project="p"), dict(type="MLFlowLogger", experiment_name="e")]
    assert settings.loggers == [*expected, dict(type="CSVLogger")]
    assert (settings.callbacks[0]["monitor"], settings.callbacks[0]["patience"]) == ("segm_mAP", 3)


@pytest.mark.parametrize(
    ("more", "changes", "message"),
    [
        ("optim_wraper = dict(clip_grad=None)", {}, "Did you mean 'optim_wrapper'"),
        ("lr_config = dict(step=[8])", {}, "MMDetection 2.*param_scheduler"),
        ("resume = True", {}, "--resume"),
        ("train_cfg = dict(type='IterBasedTrainLoop', max_iters=9)", {}, "schedule.epochs"),
        ("train_cfg = dict(max_epoch=3)", {}, "Did you mean 'max_epochs'"),
        ("custom_hooks = [dict(type='MeanTeacherHook')]", {}, "MeanTeacherHook is not supported.*`callbacks`"),
        ("optim_wrapper = dict(clip_grad=dict(max_norm=1, norm_type=1))", {}, "schedule.clip_norm"),
        ("optim_wrapper = dict(constructor='LearningRateDecayOptimizerConstructor')", {}, "schedule.lr_factors"),
        ("train_dataloader = dict(sampler=dict(type='ClassAwareSampler'))", {}, "data.repeat"),
        ("train_dataloader = dict(dataset=dict(type='VOCDataset', data_root='voc'))", {}, "VOCDataset.*--data"),
        ("train_dataloader = dict(dataset=dict(data_root='mine', indices=5))", {}, "unsupported key 'indices'"),
        ("", {"data_root": "mine"}, "only a variable.*--data"),
        ("", {"train_pipeline.3.prob": 0}, "set train_dataloader.dataset.pipeline"),
        ("", {"train_cgf.max_epochs": 1}, "Did you mean 'train_cfg'"),
        ("", {"optim_wrapper.optimizer": 3}, "wrong kind of value"),
        ("", {"schedule.epocs": 3}, "Did you mean 'epochs'"),
    ],
)
def test_what_cannot_be_honoured_is_named(more, changes, message, tmp_path):
    with pytest.raises(CrayfishError, match=message):
        settings_of(tmp_path, more, changes)


def test_a_base_written_for_mmdetections_own_tree_says_how_to_name_it(tmp_path):
    (tmp_path / "mine.py").write_text(f"_base_ = '../{MASK_RCNN}'")
    with pytest.raises(CrayfishError, match=f"write 'mmdet::{MASK_RCNN}'"):
        load_config(tmp_path / "mine.py")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "gn+ws/faster-rcnn_r50_fpn_gn-ws-all_1x_coco.py",
        "grid_rcnn/grid-rcnn_r50_fpn_gn-head_1x_coco.py",
        "pvt/retinanet_pvt-t_fpn_1x_coco.py",
        "ssd/ssd300_coco.py",
        "strong_baselines/mask-rcnn_r50_fpn_rpn-2conv_4conv1fc_syncbn-all_lsj-50e_coco.py",
    ],
)
def test_families_with_habits_of_their_own_predict(name):
    detector = build_detector(Settings.of(load_config(f"mmdet::{name}")).model, 2).eval()
    detector.drop_score_threshold()
    (outputs,) = detector.outputs(torch.zeros(1, 3, 320, 320, dtype=torch.uint8))
    assert len(outputs["boxes"]) > 0 and outputs["scores"].shape[1] == 2
