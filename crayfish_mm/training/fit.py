"""From settings to a work directory with checkpoints in it."""

import logging
import os
import signal
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from lightning import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from crayfish_mm.config import save_config
from crayfish_mm.data.cache import prune_cache
from crayfish_mm.data.records import Dataset
from crayfish_mm.data.split import save_split
from crayfish_mm.errors import CrayfishError
from crayfish_mm.evaluation.evaluator import DEFAULT_THRESHOLD
from crayfish_mm.models.detectors.base import Detector, build_detector
from crayfish_mm.runtime.card import ModelCard
from crayfish_mm.training.checkpoints import Checkpoint, read_contents
from crayfish_mm.training.datamodule import CrayfishData
from crayfish_mm.training.hardware import has_bf16, keep_freed_memory, pick_device
from crayfish_mm.training.module import DetectorTraining
from crayfish_mm.training.progress import Progress
from crayfish_mm.training.provenance import images_by_split
from crayfish_mm.training.recorder import AtomicCheckpointIO, Recorder
from crayfish_mm.training.settings import Settings

_RANKS = ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")


def is_first_process() -> bool:
    """Known from the launcher's variables, before any process has met another. torchrun's RANK is the last word."""
    return all(os.environ.get(name, "0") == "0" for name in (_RANKS[:1] if "RANK" in os.environ else _RANKS))


def say(text: str) -> None:
    if is_first_process():
        print(text, flush=True)


def fit(settings: Settings, dataset: Dataset, work_dir: Path, callbacks: Sequence[Callback] = ()) -> Recorder:
    """Train on a split `dataset`, going on from the work directory's last.ckpt if it has one."""
    keep_freed_memory()
    torch.manual_seed(settings.seed)
    detector = build_detector(settings.model, len(dataset.classes))
    if detector.has_masks and not any(each.outlined for record in dataset.records for each in record.instances):
        raise CrayfishError(
            f"{dataset.root} has boxes but no outlines to learn masks from; train a box model, such as "
            "configs/yolo/yolo11n.py, or DHBC with --cfg-options model.mask_head=None"
        )
    data = CrayfishData(dataset, settings, detector)
    card = ModelCard(
        list(dataset.classes),
        settings.data.img_size,
        detector.resize,
        detector.nms_iou,
        DEFAULT_THRESHOLD,
        settings.plain(),
        images_by_split(dataset),
    )
    recorder, last = Recorder(work_dir, settings.schedule.patience), work_dir / "last.ckpt"
    if last.exists():
        stored = read_contents(last)
        _check_same_run(ModelCard.from_dict(stored["crayfish"], last), card, last)
        recorder.load_state_dict(stored["callbacks"][recorder.state_key])
        data.first_epoch = len(recorder.history)
        say(f"Resuming after epoch {data.first_epoch}")
        if recorder.out_of_patience or len(recorder.history) == settings.schedule.epochs:
            return recorder
    elif settings.load_from:
        say(Checkpoint.read(Path(settings.load_from)).load_into(detector, card.classes))
    else:
        load_pretrained(detector)

    module = DetectorTraining(detector, card, settings, data.val)
    with _quiet_lightning():
        trainer = _trainer(settings, work_dir, [recorder, Progress(recorder), *callbacks])
        if trainer.is_global_zero:
            prune_cache()
            save_config(work_dir / "config.py", card.config)
            save_split(dataset, work_dir / "split.json")
        say(f"Training on {settings.devices * settings.num_nodes} x {trainer.strategy.root_device.type} in {work_dir}")
        try:
            trainer.fit(module, datamodule=data, ckpt_path=last if last.exists() else None, weights_only=True)
        except SIGTERMException:  # Lightning would exit with status 0, as if the run were complete.
            raise SystemExit(128 + signal.SIGTERM) from None
    return recorder


@contextmanager
def sole_run(work_dir: Path) -> Iterator[None]:
    """Keep a second run out of the work directory while this one lasts."""
    if not is_first_process():
        yield
        return
    work_dir.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(work_dir / ".lock").acquire(timeout=0)
    except Timeout:
        raise CrayfishError(f"another run is using {work_dir}; give this one its own --work-dir") from None
    with held:
        yield


def load_pretrained(detector: Detector) -> None:
    for part in detector.modules():
        if load := getattr(part, "load_pretrained", None):
            load()


def _check_same_run(stored: ModelCard, new: ModelCard, path: Path) -> None:
    if difference := Settings.of(stored.config).difference(Settings.of(new.config)):
        raise CrayfishError(
            f"cannot resume {path}: {difference}. Resume with {path.with_name('config.py')} "
            "as the config, or start a new run from its weights with --load-from"
        )
    if (stored.classes, stored.split) != (new.classes, new.split):
        raise CrayfishError(f"cannot resume {path}: the images or classes have changed. Start anew with --load-from")


def _under_srun(settings: Settings) -> bool:
    """Inside an allocation, torchrun may be the launcher instead, and then its variables count."""
    if "RANK" in os.environ or not SLURMEnvironment.detect():
        return False
    if (tasks := int(os.environ["SLURM_NTASKS"])) != settings.devices * settings.num_nodes:
        raise CrayfishError(
            f"SLURM started {tasks} tasks, but the run needs one for each of its {settings.devices} devices on "
            f"{settings.num_nodes} nodes; use srun --ntasks-per-node={settings.devices}, or tools/dist_train.sh"
        )
    return True


def _trainer(settings: Settings, work_dir: Path, callbacks: list[Callback]) -> Trainer:
    device = pick_device(settings.accelerator).type
    if device == "cuda" and settings.devices > torch.cuda.device_count():
        raise CrayfishError(
            f"{settings.devices} devices were asked for, but there are {torch.cuda.device_count()} GPUs"
        )
    bf16 = has_bf16(device) if settings.precision == "auto" else settings.precision == "bf16"
    several = settings.devices * settings.num_nodes > 1
    return Trainer(
        accelerator=device,
        devices=settings.devices,
        num_nodes=settings.num_nodes,
        # Without the buffer broadcast, validation has no collective until its end, so shards may differ in length.
        strategy=DDPStrategy(broadcast_buffers=False) if several else "auto",
        precision="bf16-mixed" if bf16 else "32-true",
        max_epochs=settings.schedule.epochs,
        accumulate_grad_batches=settings.schedule.accumulate,
        callbacks=callbacks,
        # Lightning's requeue would save in mid-epoch, which cannot be resumed exactly. The sbatch script requeues.
        plugins=[AtomicCheckpointIO(), *([SLURMEnvironment(auto_requeue=False)] if _under_srun(settings) else [])],
        logger=TensorBoardLogger(work_dir, name="tensorboard", version="", default_hp_metric=False),
        default_root_dir=work_dir,
        num_sanity_val_steps=0,
        use_distributed_sampler=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hide Lightning's banners, and its advice on settings that are chosen here on purpose."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
        yield
