"""The Lightning callbacks and loggers that a config names. Register your own in `CALLBACKS` or `LOGGERS`."""

import inspect
from collections.abc import Sequence
from pathlib import Path

from lightning.pytorch import callbacks, loggers
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from mmengine.registry import Registry

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.registry import Spec, build

CALLBACKS = Registry("callback", scope="crayfish_mm")
LOGGERS = Registry("logger", scope="crayfish_mm")

# These would compete with the training loop for the weights, the rate or the batches. Each has a setting instead.
_OWN_SETTING = {
    "StochasticWeightAveraging": "schedule.ema_decay",
    "WeightAveraging": "schedule.ema_decay",
    "EMAWeightAveraging": "schedule.ema_decay",
    "GradientAccumulationScheduler": "schedule.accumulate",
    "BatchSizeFinder": "data.batch_size",
    "LearningRateFinder": "optimizer.lr",
    "BackboneFinetuning": "schedule.lr_factors",
}
_PACKAGES = {"MLFlowLogger": "mlflow", "WandbLogger": "wandb", "CometLogger": "comet-ml", "NeptuneLogger": "neptune"}

for _registry, _module, _base in ((CALLBACKS, callbacks, callbacks.Callback), (LOGGERS, loggers, loggers.Logger)):
    for _name, _class in inspect.getmembers(_module, inspect.isclass):
        if issubclass(_class, _base) and not inspect.isabstract(_class):
            _registry.register_module(_name, module=_class)


def build_callbacks(specs: Sequence[Spec], work_dir: Path) -> list[callbacks.Callback]:
    defaults: dict[str, Spec] = {
        # Scores exist only after a validation, and not every epoch has one.
        "EarlyStopping": {"check_on_train_epoch_end": False},
        "ModelCheckpoint": {"dirpath": str(work_dir / "checkpoints")},
    }
    built = []
    for spec in specs:
        if (name := str(spec.get("type"))) in _OWN_SETTING:
            raise CrayfishError(f"callbacks: {name} cannot be used with our training loop; set {_OWN_SETTING[name]}")
        monitor = spec.get("monitor") if name in defaults else None
        if monitor and not str(monitor).startswith(("bbox_", "segm_", "fitness")):
            raise CrayfishError(f"callbacks: {name} cannot monitor {monitor!r}; use bbox_mAP, segm_mAP or fitness")
        # Lightning's default is to take lower values for better ones, which is wrong for every score.
        mode = {"mode": "max"} if monitor else {}
        try:
            built.append(build(CALLBACKS, {**defaults.get(name, {}), **mode, **spec}))
        except (MisconfigurationException, ImportError) as error:
            raise CrayfishError(f"callbacks: {name} cannot be built: {error}") from error
    return built


def build_loggers(specs: Sequence[Spec], work_dir: Path) -> list[loggers.Logger]:
    """Those that write files put them in the work directory, unless their `save_dir` says otherwise."""
    built = []
    for spec in specs:
        name = str(spec.get("type"))
        folder = {"save_dir": str(work_dir)} if name in ("CSVLogger", "TensorBoardLogger", "WandbLogger") else {}
        try:
            built.append(build(LOGGERS, {**folder, **spec}))
        except ImportError as error:
            remedy = f"pip install {_PACKAGES[name]}" if name in _PACKAGES else str(error)
            raise CrayfishError(f"loggers: {name} needs a package that is not installed: {remedy}") from error
    return built
