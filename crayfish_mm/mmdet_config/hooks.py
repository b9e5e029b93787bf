"""`custom_hooks`, `default_hooks` and the visualiser's back ends."""

from collections.abc import Mapping
from typing import Any

from crayfish_mm.mmdet_config.keys import Changes, as_list, checked, type_of, unsupported

# These log, save, draw or check, all of which our own loop does in its own way.
_RUNNER_ONLY = {
    "CheckInvalidLossHook", "CheckpointHook", "DetVisualizationHook", "DistSamplerSeedHook", "EmptyCacheHook",
    "IterTimerHook", "LoggerHook", "MemoryProfilerHook", "NumClassCheckHook", "ParamSchedulerHook", "ProfilerHook",
    "RuntimeInfoHook", "SyncBuffersHook", "SyncNormHook",
}  # fmt: skip
_OF_THE_PIPELINE = {"PipelineSwitchHook", "YOLOXModeSwitchHook"}


def all_hooks(config: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    defaults = [hook for hook in (config.get("default_hooks") or {}).values() if type_of(hook)]
    return [*defaults, *as_list(config.get("custom_hooks"))]


def hooks(config: Mapping[str, Any], epochs: int | None, unused: list[str]) -> Changes:
    changes: Changes = {}
    for hook in all_hooks(config):
        if (kind := type_of(hook)) == "EMAHook":
            changes |= _moving_average(hook)
        elif kind == "EarlyStoppingHook":
            changes["callbacks"] = [_early_stopping(hook)]
        elif kind == "YOLOXModeSwitchHook":
            changes["schedule.l1_from"] = yolox_switch(hook, epochs)
        elif kind not in _RUNNER_ONLY | _OF_THE_PIPELINE:
            instead = "There is no Runner to call it. Write it as a Lightning callback, and list that in `callbacks`"
            raise unsupported("custom_hooks", kind or hook, instead)
        elif kind in _RUNNER_ONLY and hook in as_list(config.get("custom_hooks")):
            unused.append(kind)
    return changes


def yolox_switch(hook: Mapping[str, Any], epochs: int | None) -> float:
    """The share of the run after which YOLOX drops its strong augmentation and adds an L1 loss."""
    return max(1 - (hook.get("num_last_epochs", 15) + 1) / epochs, 0) if epochs else 1


def _moving_average(hook: Mapping[str, Any]) -> Changes:
    known = ("type", "ema_type", "momentum", "gamma", "update_buffers", "priority", "strict_load")
    fixed = {"interval": 1, "begin_iter": 0, "begin_epoch": 0}
    given = checked(hook, "custom_hooks.EMAHook", (*known, *fixed))
    instead = "The average is updated at every step; see schedule.ema_decay and schedule.ema_ramp"
    for key, value in fixed.items():
        if given.get(key, value) != value:
            raise unsupported("custom_hooks.EMAHook", f"{key}={given[key]}", instead)
    ramps = {"ExponentialMovingAverage": 0, "ExpMomentumEMA": given.get("gamma", 2000)}
    if (kind := type_of({"type": given.get("ema_type", "ExponentialMovingAverage")})) not in ramps:
        raise unsupported("custom_hooks.EMAHook", kind, instead)
    return {
        "schedule.ema_decay": 1 - given.get("momentum", 0.0002),
        "schedule.ema_ramp": ramps[kind],
        "schedule.ema_buffers": given.get("update_buffers", False),
    }


def _early_stopping(hook: Mapping[str, Any]) -> dict[str, Any]:
    known = ("type", "monitor", "rule", "min_delta", "patience", "stopping_threshold", "strict", "check_finite")
    given = checked(hook, "custom_hooks.EarlyStoppingHook", (*known, "priority"))
    return {
        "type": "EarlyStopping",
        "monitor": str(given.get("monitor")).rpartition("/")[2],
        "mode": "min" if given.get("rule") == "less" else "max",
        "min_delta": given.get("min_delta", 0.1),
        "patience": given.get("patience", 5),
        "stopping_threshold": given.get("stopping_threshold"),
    }


def loggers(visualizer: Any, unused: list[str]) -> Changes:
    """Every run writes for TensorBoard, so that back end needs nothing."""
    found = []
    for backend in as_list((visualizer or {}).get("vis_backends")):
        if (kind := type_of(backend)) == "WandbVisBackend":
            found.append({"type": "WandbLogger", **(backend.get("init_kwargs") or {})})
        elif kind == "MLflowVisBackend":
            names = {"exp_name": "experiment_name", **{key: key for key in ("run_name", "tags", "tracking_uri")}}
            found.append({"type": "MLFlowLogger", **{names[key]: backend[key] for key in names if backend.get(key)}})
        elif kind not in ("LocalVisBackend", "TensorboardVisBackend"):
            unused.append(kind)
    return {"loggers": found} if found else {}
