"""`optim_wrapper`, `param_scheduler`, `train_cfg` and `auto_scale_lr`."""

from collections.abc import Mapping
from typing import Any

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.mmdet_config.keys import Changes, as_list, checked, type_of, unsupported

_PRECISIONS = {"OptimWrapper": "float32", "AmpOptimWrapper": "auto"}


def optim_wrapper(node: Any) -> Changes:
    # `loss_scale` and `dtype` belong to float16. Mixed precision here is bfloat16, which needs no scaling.
    known = ("type", "optimizer", "paramwise_cfg", "clip_grad", "accumulative_counts", "constructor")
    given = checked(node, "optim_wrapper", (*known, "loss_scale", "dtype"))
    # `fused` and `foreach` only choose the implementation, and ours is the fused one.
    optimizer = {key: value for key, value in given.get("optimizer", {}).items() if key not in ("fused", "foreach")}
    changes: Changes = {f"optimizer.{key}": value for key, value in optimizer.items()}
    if kind := type_of(given):
        if kind not in _PRECISIONS:
            raise unsupported("optim_wrapper.type", kind, "Use OptimWrapper, or AmpOptimWrapper for mixed precision")
        changes["precision"] = _PRECISIONS[kind]
    if (constructor := given.get("constructor", "DefaultOptimWrapperConstructor")) != "DefaultOptimWrapperConstructor":
        instead = "Give the layers their rates in paramwise_cfg.custom_keys or schedule.lr_factors"
        raise unsupported("optim_wrapper.constructor", constructor, instead)
    if "paramwise_cfg" in given:
        changes["schedule.paramwise_cfg"] = given["paramwise_cfg"]
    if "accumulative_counts" in given:
        changes["schedule.accumulate"] = given["accumulative_counts"]
    if clip := given.get("clip_grad"):
        if clip.get("type", "norm") != "norm" or clip.get("norm_type", 2) != 2:
            raise unsupported("optim_wrapper.clip_grad", clip, "Clip the 2-norm, with max_norm or schedule.clip_norm")
        clip = checked(clip, "optim_wrapper.clip_grad", ("type", "max_norm", "norm_type", "error_if_nonfinite"))
        changes["schedule.clip_norm"] = clip.get("max_norm")
    return changes


def train_cfg(node: Any, unused: list[str]) -> Changes:
    known = ("type", "by_epoch", "max_epochs", "max_iters", "val_interval", "val_begin", "dynamic_intervals")
    given = checked(node, "train_cfg", known)
    if type_of(given, "EpochBasedTrainLoop") != "EpochBasedTrainLoop" or not given.get("by_epoch", True):
        instead = (
            "A run here lasts whole epochs (schedule.epochs): write train_cfg = dict(_delete_=True, max_epochs=N), "
            "and a param_scheduler for that length"
        )
        raise unsupported("train_cfg", type_of(given, "by_epoch=False"), instead)
    if "max_iters" in given:
        raise unsupported("train_cfg", "max_iters", "A run here lasts whole epochs: set max_epochs, or --epochs")
    unused += [f"train_cfg.{key}" for key in ("val_begin", "dynamic_intervals") if key in given]
    names = {"max_epochs": "schedule.epochs", "val_interval": "schedule.val_interval"}
    return {ours: given[theirs] for theirs, ours in names.items() if theirs in given}


def param_scheduler(node: Any, written_for_epochs: int | None) -> Changes:
    schedulers = as_list(node)
    if not all(type_of(each) for each in schedulers):
        raise CrayfishError(f"config.param_scheduler must be a list of dict(type=..., ...), not {node!r}")
    return {
        "schedule.param_scheduler": [{**each, "type": type_of(each)} for each in schedulers],
        "schedule.scheduler_epochs": written_for_epochs,
    }


def auto_scale_lr(node: Any, data: Mapping[str, Any]) -> Changes:
    """`data` is our section, with its final batch size."""
    given = checked(node, "auto_scale_lr", ("enable", "base_batch_size"))
    if not given.get("enable"):
        return {}
    if not isinstance(base := given.get("base_batch_size"), int) or base < 1:
        raise CrayfishError("config.auto_scale_lr needs base_batch_size, the batch that its learning rate is for")
    if not isinstance(total := data.get("batch_size"), int):
        raise CrayfishError("config.auto_scale_lr needs train_dataloader.batch_size, or --batch-size")
    return {"schedule.lr_scale": total / base}
