"""MMEngine's parameter schedulers, stepped as its Runner steps them."""

from collections.abc import Iterator, Sequence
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
        groups: list[dict[str, Any]] = [
            {key: group[key] for key in _SCHEDULED if key in group} | {"params": [], "lr": rate * group["factor"]}
            for group in optimizer.param_groups
        ]
        self._values = _Hyperparameters(groups, dict(optimizer.defaults))
        self._batches_per_epoch, self._batch = batches_per_epoch, 0
        specs = _stretched(
            schedule.param_scheduler or (), schedule.scheduler_epochs or int(schedule.epochs), int(schedule.epochs)
        )
        self._schedulers = [self._build(spec, int(schedule.epochs)) for spec in specs]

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


def warmup_batches(specs: Sequence[Spec], batches_per_epoch: int) -> int:
    return round(max(_warmup_end(specs, by_epoch=False), _warmup_end(specs, by_epoch=True) * batches_per_epoch))


def _warmup_end(specs: Sequence[Spec], by_epoch: bool) -> float:
    """Where the warm-up ends, if it is counted in this unit. Otherwise it is 0."""

    def warms_up(spec: Spec) -> bool:
        rises = spec.get("type") == "LinearLR" and spec.get("start_factor", 1 / 3) < spec.get("end_factor", 1)
        return (rises or "Warmup" in str(spec.get("type"))) and not spec.get("begin")

    return max(
        (spec.get("end", 0) for spec in specs if warms_up(spec) and spec.get("by_epoch", True) == by_epoch), default=0
    )


def _stretched(specs: Sequence[Spec], written_for: int, epochs: int) -> Iterator[Spec]:
    """Schedulers that were `written_for` one number of epochs, for another.

    The warm-up keeps its length, since a shorter one may diverge. Schedulers that count batches stay as they are.
    """
    warmup = _warmup_end(specs, by_epoch=True)
    factor = max(epochs - warmup, 0) / (written_for - warmup) if written_for > warmup else 1
    for spec in specs:
        if factor == 1 or not spec.get("by_epoch", True) or 0 < spec.get("end", 0) <= warmup:
            yield spec
            continue
        per_batch = spec.get("convert_to_iter_based", False)

        def moved(epoch: float, whole: bool = not per_batch) -> float:
            place = min(epoch, warmup) + max(epoch - warmup, 0) * factor
            return round(place) if whole else place

        begin = spec.get("begin", 0)
        result = {**spec, "begin": moved(begin), "end": moved(spec.get("end", written_for))}
        if spec.get("T_max"):
            result["T_max"] = max(moved(begin + spec["T_max"]) - moved(begin), not per_batch)
        for key in spec.keys() & {"step_size", "total_steps"}:
            result[key] = spec[key] and max(round(spec[key] * factor), 1)
        if "periods" in spec:
            result["periods"] = [max(round(period * factor), 1) for period in spec["periods"]]
        if "milestones" in spec:  # They count from the scheduler's own beginning.
            result["milestones"] = [max(round(moved(begin + each) - moved(begin)), 1) for each in spec["milestones"]]
        if str(spec.get("type")).startswith("Exponential") and "gamma" in spec and factor:
            result["gamma"] = spec["gamma"] ** (1 / factor)
        # A scheduler is left out if no time remains for it. A linear ramp needs a first and a last epoch.
        if result["end"] - result["begin"] > (str(spec.get("type")).startswith("Linear") and not per_batch):
            yield result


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
    if issubclass(known[name], ReduceOnPlateauParamScheduler):
        raise CrayfishError(
            f"param_scheduler: {name} is not supported. Use MultiStepLR or CosineAnnealingLR, and schedule.patience "
            "to stop when the score no longer rises"
        )
    return known[name]
