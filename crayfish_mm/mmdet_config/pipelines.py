"""The train and test pipelines: the input size, and the steps for `MMDetPipeline` to run."""

from collections.abc import Mapping
from typing import Any

from crayfish_mm.detection.resize import STRIDE
from crayfish_mm.mmdet_config.datasets import sources
from crayfish_mm.mmdet_config.hooks import all_hooks, yolox_switch
from crayfish_mm.mmdet_config.keys import Changes, as_list, type_of, unsupported

# We load, pad and pack every image ourselves.
_ALWAYS_DONE = {"LoadImageFromFile", "LoadAnnotations", "PackDetInputs", "Pad", "BatchFixedSizePad"}


def prediction_resize(config: Mapping[str, Any]) -> dict[str, Any] | None:
    """The `scale` and `keep_ratio` with which the config resizes an image for a prediction, if it says so."""
    found = next(iter(sources(config, "val") or sources(config, "test")), None)
    steps = _steps(found.pipeline if found else [])
    if not steps:
        return None
    step, *others = steps
    if others or step["type"] not in ("Resize", "FixScaleResize") or not step.get("scale"):
        instead = "A prediction only resizes: leave one Resize with a scale there, and see --img-size (data.img_size)"
        raise unsupported(f"{found and found.where}.pipeline", " with ".join(each["type"] for each in steps), instead)
    scale = [step["scale"]] * 2 if isinstance(step["scale"], int) else list(step["scale"])
    return {"scale": scale, "keep_ratio": step.get("keep_ratio", False)}


def input_size(resize: Mapping[str, Any] | None) -> Changes:
    """A scale of (1333, 800) limits both sides. Our size is the long side, so the images' shape decides it later."""
    if not resize:
        return {}
    short, long = sorted(resize["scale"])
    limit = {"data.max_short_side": short} if resize["keep_ratio"] and short < long else {}
    return {"data.img_size": STRIDE * max(round(long / STRIDE), 2), **limit}


def augmentation(config: Mapping[str, Any], resize: Mapping[str, Any] | None, epochs: int | None) -> Changes:
    train = sources(config, "train")
    if not train or not train[0].pipeline:
        return {}
    steps = _steps(train[0].pipeline)
    transform: dict[str, Any] = {"type": "MMDetPipeline", "steps": steps, "test_resize": resize}
    for hook in all_hooks(config):
        if type_of(hook) == "PipelineSwitchHook" and epochs and 0 <= hook["switch_epoch"] < epochs:
            transform |= {"last_steps": _steps(hook["switch_pipeline"]), "last_from": hook["switch_epoch"] / epochs}
        elif type_of(hook) == "YOLOXModeSwitchHook":
            dropped = hook.get("skip_type_keys", ("Mosaic", "RandomAffine", "MixUp"))
            kept = [step for step in steps if step["type"] not in dropped]
            transform |= {"last_steps": kept, "last_from": yolox_switch(hook, epochs)}
    of_batches = _steps(((config.get("model") or {}).get("data_preprocessor") or {}).get("batch_augments"))
    for key in transform.keys() & {"steps", "last_steps"}:
        transform[key] = [*as_list(transform[key]), *of_batches]
    return {"data.augment": [transform]}


def _steps(pipeline: Any) -> list[dict[str, Any]]:
    steps = [{**step, "type": type_of(step)} for step in as_list(pipeline) if type_of(step) not in _ALWAYS_DONE]
    for step in steps:
        if step["type"] == "RandomChoice":
            step["transforms"] = [_steps(choice) for choice in step.get("transforms", ())]
        elif step["type"] == "RandomApply":
            step["transforms"] = _steps(step.get("transforms"))
    return steps
