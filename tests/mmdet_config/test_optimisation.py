"""Rates, decay and averaging, with MMEngine's own Runner as the referee."""

import copy

import pytest
import torch
from lightning import Callback
from mmdet.registry import MODELS
from mmengine import Config, DefaultScope
from mmengine.model import BaseModel, revert_sync_batchnorm
from mmengine.optim import build_optim_wrapper
from mmengine.runner import Runner
from torch import nn

from crayfish_mm import train
from crayfish_mm.config import load_config
from crayfish_mm.models.detectors.base import build_network
from crayfish_mm.models.mmdet_masks import pasted
from crayfish_mm.training.ema import MovingAverage
from crayfish_mm.training.optimizers import build_optimizer
from crayfish_mm.training.param_schedulers import ParamSchedulers
from crayfish_mm.training.settings import Settings
from tests.mmdet_config.tutorial import DINO, MASK_RCNN, RTMDET, write_config

FCOS, YOLOX = "fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py", "yolox/yolox_nano_8xb8-300e_coco.py"


def runners_rates(file, batches_per_epoch, folder, batch_size=1):
    """The rate and the momentum at each batch, as a Runner trains with the config."""
    config, seen = Config.fromfile(file), []

    class Recording(BaseModel):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.zeros(1))

        def forward(self, *args, **kwargs):
            raise NotImplementedError

        def train_step(self, data, optim_wrapper):
            group = optim_wrapper.optimizer.param_groups[0]
            seen.append((group["lr"], group.get("momentum", 0)))
            optim_wrapper.optimizer.step()
            return {}

    Runner(
        Recording(),
        str(folder / "runner"),
        train_dataloader=torch.utils.data.DataLoader(range(batches_per_epoch * batch_size), batch_size),
        optim_wrapper=dict(optimizer=config.optim_wrapper.optimizer),
        param_scheduler=config.param_scheduler,
        auto_scale_lr=config.auto_scale_lr,
        train_cfg=dict(by_epoch=True, max_epochs=config.train_cfg.max_epochs),
        default_hooks=dict(logger=None, checkpoint=None, runtime_info=None, timer=None),
        default_scope="mmdet",
        log_level="ERROR",
    ).train()
    return seen


@pytest.fixture(autouse=True)
def _leave_no_default_scope():
    """A Runner makes its scope the default for the whole process."""
    with DefaultScope.overwrite_default_scope("mmengine"):
        yield


def our_rates(config, batches_per_epoch):
    settings = Settings.of(config)
    optimizer = build_optimizer(nn.Linear(1, 1, bias=False), settings.optimizer, {})
    schedulers, group = ParamSchedulers(optimizer, settings.schedule, batches_per_epoch), optimizer.param_groups[0]
    for batch in range(batches_per_epoch * settings.schedule.epochs):
        schedulers.apply(optimizer, batch)
        yield group["lr"], group.get("momentum", 0)


MOMENTUM = """param_scheduler = [
    dict(type="PolyLR", power=0.9, eta_min=1e-4, by_epoch=False),
    dict(type="CosineAnnealingMomentum", eta_min=0.8, begin=2, convert_to_iter_based=True)]"""


@pytest.mark.parametrize(
    ("base", "batches", "more"),
    [(MASK_RCNN, 70, ""), (FCOS, 50, ""), (RTMDET, 5, ""), (YOLOX, 2, ""), (DINO, 3, ""), (MASK_RCNN, 3, MOMENTUM)],
)
def test_every_batch_has_the_runners_rate(base, batches, more, tmp_path):
    file = write_config(tmp_path, base, more=more)
    expected = runners_rates(file, batches, tmp_path)
    assert len(set(expected)) > 1
    assert list(our_rates(load_config(file), batches)) == [pytest.approx(each, rel=1e-9) for each in expected]


def test_a_run_steps_at_the_runners_rates(coco, tmp_path):
    more = """
train_cfg = dict(max_epochs=3, val_interval=3)
auto_scale_lr = dict(enable=True)
optim_wrapper = dict(accumulative_counts=2)
param_scheduler = [dict(type="LinearLR", start_factor=0.1, by_epoch=False, end=5),
                   dict(type="MultiStepLR", milestones=[2])]
"""
    file, seen = write_config(tmp_path, "retinanet/retinanet_r50_fpn_1x_coco.py", coco, more), []

    class Watch(Callback):
        def on_train_start(self, trainer, module):
            trainer.optimizers[0].register_step_post_hook(
                lambda stepped, *_: seen.append(stepped.param_groups[0]["lr"])
            )

    train(file, img_size=64, work_dir=tmp_path / "run", callbacks=[Watch()], cfg_options={"data.workers": 0})
    expected = [rate for rate, _ in runners_rates(file, 3, tmp_path, batch_size=2)]
    assert seen == pytest.approx([expected[batch] for batch in (1, 2, 4, 5, 7, 8)])


@pytest.mark.parametrize("base", [MASK_RCNN, FCOS, RTMDET, DINO])
def test_a_run_changes_the_weights_as_mmdetections_own_steps_do(base, coco, tmp_path):
    more = "param_scheduler = []\ncustom_hooks = []\noptim_wrapper = dict(optimizer=dict(_delete_=True, type='SGD', "
    file = write_config(tmp_path, base, coco, more + "lr=0.01, momentum=0.9, weight_decay=0.1))")
    config = Config.fromfile(file)
    if base == RTMDET:
        config.model.neck.in_channels = [32, 64, 128]
    theirs = revert_sync_batchnorm(MODELS.build(config.model)).train()
    wrapper = build_optim_wrapper(theirs, config.optim_wrapper)

    class StepTheirsToo(Callback):
        def on_train_start(self, trainer, module):
            theirs.load_state_dict(module.detector.as_mmdet().state_dict())
            self.start = copy.deepcopy(dict(theirs.named_parameters()))

        def on_train_batch_start(self, trainer, module, batch, index):
            samples = batch.samples()
            for sample in samples:
                if base == MASK_RCNN:
                    sample.gt_instances.masks = pasted(sample.gt_instances, batch.images.shape[2:])
                del sample.gt_instances.mask_windows, sample.gt_instances.mask_crops
            with torch.random.fork_rng([]):  # Both sides then draw the same samples and the same noise.
                theirs.train_step(dict(inputs=list(batch.images.flip(1)), data_samples=samples), wrapper)

        def on_train_end(self, trainer, module):
            ours = dict(module.detector.as_mmdet().named_parameters())
            self.apart, self.moved = (
                sum((weight - other[name]).square().sum() for name, weight in theirs.named_parameters()).sqrt()
                for other in (ours, self.start)
            )

    # Mask R-CNN takes one step. After that, rounding errors would make the two sides sample different proposals.
    sizes = {"epochs": 1, "img_size": 160, "batch_size": 6 if base == MASK_RCNN else 2}
    train(file, work_dir=tmp_path / "run", callbacks=[both := StepTheirsToo()], **sizes)
    assert both.apart < (0.05 if base == MASK_RCNN else 0.01) * both.moved


def test_our_epochs_option_stretches_the_schedule_and_theirs_does_not(tmp_path):
    def falls(changes):
        rates = [rate for rate, _ in our_rates(load_config(write_config(tmp_path), changes), 600)][599::600]
        return [epoch for epoch in range(1, len(rates)) if rates[epoch] < rates[epoch - 1]]

    assert falls({"schedule.epochs": 24}) == [16, 22]  # These are the milestones of MMDetection's own 2x schedule.
    assert falls({"train_cfg.max_epochs": 24}) == [8, 11]


@pytest.mark.parametrize("epochs", [1, 12, 40])
def test_a_stretched_schedule_keeps_its_warm_up_and_ends_at_its_last_rate(epochs, tmp_path):
    file = write_config(tmp_path, YOLOX)
    whole, short = (
        [rate for rate, _ in our_rates(load_config(file, {"schedule.epochs": n}), 40)] for n in (300, epochs)
    )
    assert short[:200] == whole[: min(len(short), 200)]
    assert epochs == 1 or short[-1] == pytest.approx(whole[-1], rel=0.05)


@pytest.mark.parametrize("base", [MASK_RCNN, FCOS, RTMDET, DINO])
def test_each_parameter_has_mmengines_rate_and_decay(base, tmp_path):
    file = write_config(tmp_path, base)
    settings, config = Settings.of(load_config(file)), Config.fromfile(file)
    detector = build_network(settings.model, 2)
    if base == RTMDET:  # We derive these channels from the backbone.
        config.model.neck.in_channels = detector.backbone.out_channels
    theirs = MODELS.build(config.model)

    def by_name(model, optimizer):
        names = {parameter: name for name, parameter in model.named_parameters() if parameter.requires_grad}
        groups = [(group, each) for group in optimizer.param_groups for each in group["params"] if each in names]
        return {names[each]: (group["lr"] * group.get("factor", 1), group["weight_decay"]) for group, each in groups}

    ours = build_optimizer(detector, settings.optimizer, {}, settings.schedule.paramwise_cfg)
    assert by_name(detector.as_mmdet(), ours) == by_name(
        theirs, build_optim_wrapper(theirs, config.optim_wrapper).optimizer
    )


@pytest.mark.parametrize(
    ("referee", "options"),
    [
        ("ExpMomentumEMA", dict(momentum=0.01, gamma=5, update_buffers=True)),
        ("ExponentialMovingAverage", dict(momentum=0.1)),
    ],
)
def test_the_moving_average_is_the_hooks(referee, options, tmp_path):
    hook = dict(type="EMAHook", ema_type=referee, **options)
    schedule = Settings.of(load_config(write_config(tmp_path), {"custom_hooks": [hook]})).schedule
    model = nn.BatchNorm1d(2)
    ours, theirs = (
        MovingAverage(model, schedule.ema_ramp, schedule.ema_decay, schedule.ema_buffers),
        MODELS.get(referee)(model, **options),
    )
    for step in range(1, 12):
        if step > 1:  # Their first update is a copy.
            model.bias.data += step
            model.running_mean += step
        ours.update(step)
        theirs.update_parameters(copy.deepcopy(model))
    torch.testing.assert_close(ours.model.state_dict(), theirs.module.state_dict())
