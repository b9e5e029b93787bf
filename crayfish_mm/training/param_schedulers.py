"""MMEngine's parameter schedulers, stepped as its Runner steps them."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch

from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.registry import MMDET, Spec
from crayfish_mm.training.settings import ScheduleSettings

_SCHEDULED = ("lr", "momentum", "betas", "weight_decay")


class _Hyperparameters(torch.optim.Optimizer):
    """An optimiser without weights, for the schedulers to work on."""

    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Schedulers warn unless this is called before their own step."""


class ParamSchedulers:
    """Gives the hyperparameters of each batch. It stores nothing: a resumed run replays the schedule from its start."""

    def __init__(self, optimizer: torch.optim.Optimizer, schedule: ScheduleSettings, batches_per_epoch: int) -> None:
        """`optimizer` must be new, so that its groups hold their first values."""
        rate = optimizer.defaults["lr"] * schedule.lr_scale
        groups = [
            {key: group[key] for key in _SCHEDULED if key in group} | {"params": [], "lr": rate * group["factor"]}
            for group in optimizer.param_groups
        ]
        self._values = _Hyperparameters(groups, dict(optimizer.defaults))
        self._batches_per_epoch, self._batch = batches_per_epoch, 0
        stretch = schedule.epochs / (schedule.scheduler_epochs or schedule.epochs)
        specs = [_stretched(spec, stretch) for spec in schedule.param_scheduler or ()]
        self._schedulers = [self._build(spec, schedule.epochs) for spec in specs if spec]

    def _build(self, spec: Spec, epochs: int) -> Any:
        arguments = dict(spec)
        scheduler = _look_up(name := arguments.pop("type", None))
        arguments.setdefault("end", epochs if arguments.get("by_epoch", True) else epochs * self._batches_per_epoch)
        try:
            if arguments.pop("convert_to_iter_based", False):
                return scheduler.build_iter_from_epoch(self._values, **arguments, epoch_length=self._batches_per_epoch)
            return scheduler(self._values, **arguments)
        except Exception as error:  # They check their arguments with assertions and whatever else.
            raise CrayfishError(f"param_scheduler: {name} cannot be built: {error}") from error

    def apply(self, optimizer: torch.optim.Optimizer, batch: int) -> None:
        """Set the values for `batch`, which counts from 0 over the whole run and never goes back."""
        while self._batch < batch:
            self._batch += 1
            self._values.step()
            for by_epoch in (False, True) if self._batch % self._batches_per_epoch == 0 else (False,):
                for scheduler in self._schedulers:
                    if scheduler.by_epoch == by_epoch:
                        scheduler.step()
        for group, values in zip(optimizer.param_groups, self._values.param_groups, strict=True):
            group.update({key: values[key] for key in _SCHEDULED if key in values})


def warmup_batches(specs: Sequence[Spec]) -> int:
    """The length of a warm-up that is given in batches, or 0."""
    in_batches = [spec for spec in specs if spec.get("type") == "LinearLR" and not spec.get("by_epoch", True)]
    rising = [spec for spec in in_batches if spec.get("start_factor", 1 / 3) < spec.get("end_factor", 1)]
    return max((spec.get("end", 0) for spec in rising), default=0)


def _stretched(spec: Spec, factor: float) -> Spec | None:
    """A scheduler that counts epochs, for a run `factor` times as long. It is None if no epoch is left for it."""
    if factor == 1 or not spec.get("by_epoch", True):
        return spec
    result = dict(spec)
    fractional = spec.get("convert_to_iter_based", False)
    for key in spec.keys() & {"begin", "end"}:
        result[key] = spec[key] * factor if fractional else round(spec[key] * factor)
    for key in spec.keys() & {"T_max", "step_size", "total_steps"}:
        if spec[key]:
            result[key] = spec[key] * factor if fractional and key == "T_max" else max(round(spec[key] * factor), 1)
    for key in spec.keys() & {"milestones", "periods"}:
        result[key] = [max(round(epoch * factor), 1) for epoch in spec[key]]
    if str(spec.get("type")).startswith("Exponential") and "gamma" in spec:
        result["gamma"] = spec["gamma"] ** (1 / factor)
    # A linear ramp reaches its last value in its last epoch, so it needs two.
    shortest = 0 if fractional else 1 if str(spec.get("type")).startswith("Linear") else 0
    return result if result.get("end", float("inf")) - result.get("begin", 0) > shortest else None


def _look_up(name: Any) -> Any:
    """Only registered names count, since `Registry.get` would import any dotted path."""
    from mmdet.registry import PARAM_SCHEDULERS
    from mmengine.optim import ReduceOnPlateauParamScheduler

    known = PARAM_SCHEDULERS.parent.module_dict
    if (name := str(name).removeprefix(MMDET)) not in known:
        PARAM_SCHEDULERS.import_from_location()
        known = known | PARAM_SCHEDULERS.module_dict
    if name not in known:
        raise CrayfishError(f"param_scheduler: unknown type {name!r}. {suggest(name, known)}")
    if inspect.isclass(known[name]) and issubclass(known[name], ReduceOnPlateauParamScheduler):
        raise CrayfishError(
            f"param_scheduler: {name} is not supported. Use MultiStepLR or CosineAnnealingLR, and schedule.patience "
            "to stop when the score no longer rises"
        )
    return known[name]
