"""From settings to a work directory with checkpoints in it."""

import logging
import os
import signal
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelSummary, ProgressBar
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.processes import say
from crayfish_mm.config import save_config
from crayfish_mm.data.cache import prune_cache
from crayfish_mm.data.label_statistics import learnt_sizes
from crayfish_mm.data.records import SPLITS, Dataset
from crayfish_mm.data.split import save_split
from crayfish_mm.detection.card import LEARNT_BEFORE, ModelCard
from crayfish_mm.detection.privacy import separate_private
from crayfish_mm.evaluation.evaluator import DEFAULT_THRESHOLD
from crayfish_mm.models.backbones.mmdet import MMDetBackbone
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.training.checkpoints import read_contents
from crayfish_mm.training.datamodule import CrayfishData
from crayfish_mm.training.downloads import is_address
from crayfish_mm.training.extras import build_callbacks, build_loggers
from crayfish_mm.training.hardware import has_bf16, keep_freed_memory, training_device_type
from crayfish_mm.training.held_files import write_or_defer
from crayfish_mm.training.mmdet_weights import load_published_backbone
from crayfish_mm.training.module import DetectorTraining
from crayfish_mm.training.param_schedulers import warmup_batches
from crayfish_mm.training.progress import Progress
from crayfish_mm.training.provenance import fingerprints_by_split, first_change, learnt_by
from crayfish_mm.training.recorder import AtomicCheckpointIO, Recorder
from crayfish_mm.training.run_paths import remember_paths
from crayfish_mm.training.scaling import chosen_before, chosen_for, describe, images_per_device
from crayfish_mm.training.settings import Settings
from crayfish_mm.training.starting_weights import StartingWeights


def fit(
    settings: Settings,
    dataset: Dataset,
    work_dir: Path,
    callbacks: Sequence[Callback] = (),
    start: StartingWeights | None = None,
) -> Recorder:
    """Train on a split `dataset`, going on from the work directory's last.ckpt if it has one, or else from `start`."""
    keep_freed_memory()
    last = work_dir / "last.ckpt"
    stored = read_contents(last) if last.exists() else None
    if stored:
        settings = chosen_before(settings, Settings.of(stored["crayfish"]["config"]))
    else:
        settings = chosen_for(settings, dataset.subset("train"))
    images_per_device(settings, resuming=bool(stored))
    torch.manual_seed(settings.seed)
    detector = build_detector(settings.model, len(dataset.classes))
    if detector.has_masks and not any(each.outlined for record in dataset.records for each in record.instances):
        raise CrayfishError(
            f"{dataset.root} has boxes but no outlines to learn masks from; train a box model, such as "
            "configs/yolo/yolo11n.py, or DHBC with --cfg-options model.mask_head=None"
        )
    if not detector.has_masks and any(str(each.get("monitor")).startswith("segm_") for each in settings.callbacks):
        raise CrayfishError("callbacks: this model has no masks, so no mask score can be monitored; use bbox_mAP")
    data = CrayfishData(dataset, settings, detector)
    if sides := data.train.sides.summary():
        say(sides)
    card = ModelCard(
        list(dataset.classes),
        settings.data.img_size,
        detector.resize,
        detector.nms_iou,
        DEFAULT_THRESHOLD,
        settings.plain(),
        fingerprints_by_split(dataset),
        sizes=learnt_sizes(data.train.images),
        decoder=detector.decoder_kind,
    )
    recorder = Recorder(work_dir, settings.schedule.patience)
    if stored:
        card = _resumed(ModelCard.from_dict(stored["crayfish"], last), card, dataset, last)
        recorder.load_state_dict(stored["callbacks"][recorder.state_key])
        data.first_epoch = len(recorder.history)
        say(f"Resuming after epoch {data.first_epoch}")
        if recorder.stopped_early or len(recorder.history) == settings.epochs:
            return recorder
    elif start:
        say(start.load_into(detector, card.classes))
        if start.card:
            again = {(image.path, image.look) for image in card.images["train"]}
            card.images[LEARNT_BEFORE] = [each for each in learnt_by(start.card) if (each.path, each.look) not in again]
    else:
        load_pretrained(detector)

    module = DetectorTraining(detector, card, settings, data.val)
    with _quiet_lightning():
        callbacks = [*build_callbacks(settings.callbacks, work_dir), *callbacks]
        trainer = _trainer(settings, work_dir, [recorder, Progress(recorder), *callbacks], bool(data.val.records))
        if trainer.is_global_zero:
            prune_cache()
            write_or_defer(work_dir / "config.py", lambda target: save_config(target, card.config))
            remember_paths(card)
            own = replace(dataset, records=[each for each in dataset.records if each.label_file])  # Not a teacher's.
            write_or_defer(work_dir / "split.json", lambda target: save_split(own, target))
        for logger in trainer.loggers[1:]:
            logger.log_hyperparams(separate_private(card.config)[0])
        say(f"Training on {settings.processes} x {trainer.strategy.root_device.type} in {work_dir}")
        _announce(settings, len(data.batches()))
        try:
            trainer.fit(module, datamodule=data, ckpt_path=last if last.exists() else None, weights_only=True)
        except SIGTERMException:  # Lightning would exit with status 0, as if the run were complete.
            raise SystemExit(128 + signal.SIGTERM) from None
        except MisconfigurationException as error:  # The config's callbacks and loggers are checked as they run.
            raise CrayfishError(str(error)) from error
    return recorder


def _announce(settings: Settings, batches_per_epoch: int) -> None:
    say(describe(settings, batches_per_epoch))
    batches = batches_per_epoch * settings.epochs
    if (warmup := warmup_batches(settings.schedule.param_scheduler or (), batches_per_epoch)) > batches / 2:
        say(
            f"The warm-up takes {warmup:,} batches, and the whole run has {batches:,}. To learn more, lower the `end` "
            "of the first param_scheduler, or train for more epochs"
        )


def load_pretrained(part: torch.nn.Module) -> None:
    """A part that can load its own weights loads those of its children too."""
    converts = isinstance(part, MMDetBackbone) and part.pretrained and getattr(part.body, "convert_weights", False)
    if isinstance(part, MMDetBackbone) and (is_address(part.pretrained) or converts):
        say(load_published_backbone(part))
    elif load := getattr(part, "load_pretrained", None):
        load()
    else:
        for child in part.children():
            load_pretrained(child)


def _resumed(stored: ModelCard, new: ModelCard, dataset: Dataset, path: Path) -> ModelCard:
    """The card to go on with. Weights are never carried over to another recipe, other images or other labels."""
    before, after = (Settings.of(separate_private(card.config)[0]) for card in (stored, new))
    if difference := before.difference(after):
        raise CrayfishError(
            f"cannot resume {path}: {difference}. Resume with {path.with_name('config.py')} "
            "as the config, or start a new run from its weights with --load-from"
        )
    paths = [[sorted(image.path for image in card.images.get(each, ())) for each in SPLITS] for card in (stored, new)]
    other_images = stored.classes != new.classes or paths[0] != paths[1]
    if change := "the images or classes have changed" if other_images else first_change(stored, dataset):
        raise CrayfishError(f"cannot resume {path}: {change}. Start anew, or from its weights with --load-from")
    if not stored.images["train"][0].labels:
        say(f"{path} is from version 0.2.0 or earlier, which kept no record of its labels: edits since go unnoticed")
    return replace(new, images=stored.images | new.images, run_id=stored.run_id)


def _under_srun(settings: Settings) -> bool:
    """Inside an allocation, torchrun may be the launcher instead, and then its variables count."""
    if "RANK" in os.environ or not SLURMEnvironment.detect():
        return False
    if (tasks := int(os.environ["SLURM_NTASKS"])) != settings.processes:
        raise CrayfishError(
            f"SLURM started {tasks} tasks, but the run needs one for each of its {settings.devices} devices on "
            f"{settings.num_nodes} nodes; use srun --ntasks-per-node={settings.devices}, or tools/dist_train.sh"
        )
    return True


def _trainer(settings: Settings, work_dir: Path, callbacks: list[Callback], validates: bool) -> Trainer:
    device = training_device_type(settings.accelerator, settings.devices, settings.num_nodes)
    bf16 = has_bf16(device) if settings.precision == "auto" else settings.precision == "bf16"
    tensorboard = TensorBoardLogger(work_dir, name="tensorboard", version="", default_hp_metric=False)
    return Trainer(
        accelerator=device,
        devices=settings.devices,
        num_nodes=settings.num_nodes,
        # Without the buffer broadcast, validation has no collective until its end, so shards may differ in length.
        strategy=DDPStrategy(broadcast_buffers=False) if settings.processes > 1 else "auto",
        precision="bf16-mixed" if bf16 else "32-true",
        max_epochs=settings.epochs,
        accumulate_grad_batches=settings.schedule.accumulate,
        callbacks=callbacks,
        # Lightning's requeue would save in mid-epoch, which cannot be resumed exactly. The sbatch script requeues.
        plugins=[AtomicCheckpointIO(), *([SLURMEnvironment(auto_requeue=False)] if _under_srun(settings) else [])],
        logger=[tensorboard, *build_loggers(settings.loggers, work_dir)],
        default_root_dir=work_dir,
        num_sanity_val_steps=0,
        limit_val_batches=None if validates else 0,
        use_distributed_sampler=False,
        enable_progress_bar=any(isinstance(each, ProgressBar) for each in callbacks),
        enable_model_summary=any(isinstance(each, ModelSummary) for each in callbacks),
    )


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hide Lightning's banners, and its advice on settings that are chosen here on purpose."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
        # DDP says this of 1x1 kernels, whose two memory layouts are the same.
        warnings.filterwarnings("ignore", message="Grad strides do not match bucket view strides")
        warnings.filterwarnings("ignore", message="torch.meshgrid: in an upcoming release")  # MMDetection calls it so.
        yield
