"""From a whole config with MMDetection's keys to one with ours."""

from collections.abc import Callable, Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.common.notices import warn_once
from crayfish_mm.common.processes import is_first_process
from crayfish_mm.detection.resize import STRIDE
from crayfish_mm.mmdet_config import datasets, hooks, optimisation, pipelines
from crayfish_mm.mmdet_config.keys import Changes, checked, type_of, unsupported

OUR_KEYS = frozenset({
    "model", "note", "data", "optimizer", "schedule", "max_det", "sexing", "seed", "devices", "num_nodes",
    "accelerator", "precision", "cuda_graph", "sync_bn", "callbacks", "loggers", "work_dir", "load_from",
    "custom_imports", "teacher", "views", "needs_claws",
})  # fmt: skip
_TRANSLATED = frozenset({
    "train_dataloader", "val_dataloader", "test_dataloader", "optim_wrapper", "param_scheduler", "train_cfg",
    "auto_scale_lr", "randomness", "custom_hooks", "visualizer", "default_scope", "resume",
})  # fmt: skip
_RUNNER_ONLY = (
    "default_hooks", "env_cfg", "log_processor", "log_level", "val_cfg", "test_cfg", "val_evaluator", "test_evaluator",
    "tta_model", "tta_pipeline", "launcher", "experiment_name", "model_wrapper_cfg", "find_unused_parameters",
    "compile",
)  # fmt: skip
THEIR_KEYS = _TRANSLATED | set(_RUNNER_ONLY)
_OUR_DETECTORS = ("YOLODetector", "RTDETR")
_OF_VERSION_2 = {
    "lr_config": "param_scheduler",
    "runner": "train_cfg",
    "total_epochs": "train_cfg",
    "optimizer_config": "optim_wrapper",
    "fp16": "optim_wrapper",
}
# What MMEngine does where a config is silent: no clipping, no weight average, no early stop, and decay on everything.
_THEIR_DEFAULTS: Changes = {
    "schedule.clip_norm": None,
    "schedule.ema_decay": 0.0,
    "schedule.patience": None,
    "schedule.paramwise_cfg": {},
    "schedule.param_scheduler": [],
    "precision": "float32",
}

Override = Callable[[Mapping[str, Any], Mapping[str, Any]], dict[str, Any]]


def has_their_keys(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> bool:
    tops = {*values, *(key.partition(".")[0] for key in overrides)}
    return "model" in values and (bool(tops & THEIR_KEYS) or _is_scoped(values["model"]))


def translate(values: Mapping[str, Any], overrides: Mapping[str, Any], override: Override) -> dict[str, Any]:
    """`overrides` may use either side's keys, and `override` is the function that applies dotted keys.

    Where the file has both kinds of key, those of its base give way: on MMDetection's base ours win, and on our base
    MMDetection's win.
    """
    ours_later = {key: value for key, value in overrides.items() if key.partition(".")[0] in OUR_KEYS - {"model"}}
    first = {key: value for key, value in overrides.items() if key not in ours_later}
    _check_top_level(_unscoped(values), first)
    config = _unscoped(_with_their_overrides(values, first, override))
    own = {key: value for key, value in config.items() if key in OUR_KEYS}
    on_our_base = "default_scope" not in values and "type" in own.get("optimizer", {}) and "schedule" in own
    final = override(own, ours_later)
    # Our keys that take the place of the translation's, so that what they replace need not be translatable.
    replaced = {*ours_later, *(() if on_our_base else _dotted(own))}
    unused = [key for key in _RUNNER_ONLY if config.get(key)]

    changes = _changes(config, final, replaced, unused)
    for key in own.keys() & changes.keys() & {"callbacks", "loggers"}:
        own[key] = changes[key] = [*changes[key], *own[key]]
    if (_is_scoped(values["model"]) or not on_our_base) and type_of(config["model"]) not in _OUR_DETECTORS:
        own["model"], of_model = _their_model(config["model"], final.get("load_from"))
        changes |= of_model
        if not (pipelines.prediction_resize(config) or {}).get("keep_ratio", True):
            own["model"].setdefault("resize", "stretch")
    if on_our_base:
        result = override(own, changes)
    else:
        if own.get("load_from") is None:  # Their base says this, and `model.init_cfg` may name weights all the same.
            own.pop("load_from", None)
        result = override(override({}, _THEIR_DEFAULTS | changes), _dotted(own))
    result = override(result, ours_later)
    result = override(result, optimisation.auto_scale_lr(config.get("auto_scale_lr"), result.get("data", {})))
    if (unused := unused + list(_idle_variables(config))) and is_first_process():
        warn_once(f"these parts of the MMDetection config are not used: {'; '.join(unused)}")
    return result


def stated_class_count(config: Mapping[str, Any]) -> int | None:
    """How many classes a translated config's MMDetection model is written for. A run takes them from its data."""
    heads = {key: value for key, value in config.get("model", {}).items() if key != "rpn_head"}
    counts = [node["num_classes"] for node in _nodes(heads) if isinstance(node, Mapping) and "num_classes" in node]
    return (len(config.get("data", {}).get("read", {}).get("classes") or ()) or counts[0]) if counts else None


def _changes(
    config: Mapping[str, Any], final: Mapping[str, Any], replaced: Collection[str], unused: list[str]
) -> Changes:
    """`final` has our own keys as they will be in the end."""
    if config.get("resume"):
        raise unsupported("resume", "resume=True", "Remove it, and add --resume to the command")
    changes = optimisation.optim_wrapper(config.get("optim_wrapper"))
    changes |= optimisation.train_cfg(config.get("train_cfg"), unused)
    epochs = changes.get("schedule.epochs") or final.get("schedule", {}).get("epochs")
    if "param_scheduler" in config:
        changes |= optimisation.param_scheduler(config["param_scheduler"], epochs)
    changes |= hooks.hooks(config, epochs, unused) | hooks.loggers(config.get("visualizer"), unused)
    randomness = checked(config.get("randomness"), "randomness", ("seed", "deterministic", "diff_rank_seed"))
    changes |= {"seed": randomness["seed"]} if "seed" in randomness else {}
    unused += ["randomness.deterministic"] if randomness.get("deterministic") else []

    counts = [final.get(key, 1) for key in ("devices", "num_nodes")]
    changes |= datasets.loading(config, counts[0] * counts[1] if all(type(n) is int and n > 0 for n in counts) else 1)
    given_root = final.get("data", {}).get("root") if "data.root" in replaced else None
    changes |= datasets.files(config, given_root, unused)
    if "data.read.classes" not in replaced:
        changes |= datasets.classes(config)
    resize = pipelines.prediction_resize(config)
    if "data.img_size" not in replaced:
        changes |= pipelines.input_size(resize)
    if "data.augment" not in replaced:
        changes |= pipelines.augmentation(config, resize, epochs)
    return changes


def _their_model(model: Mapping[str, Any], load_from: Any) -> tuple[dict[str, Any], Changes]:
    """The model as our adapter takes it, and the settings that MMDetection keeps inside it."""
    model = _with_plain_sync_bn(model)
    result = {**model, "type": f"mmdet.{type_of(model)}"}
    changes: Changes = {"sync_bn": any(type_of(node) == "SyncBN" for node in _nodes(model))}
    if type_of(start := result.get("init_cfg")) == "Pretrained":
        if (start := result.pop("init_cfg")).get("prefix"):
            raise unsupported("model.init_cfg", "a prefix", "Give a whole detector's checkpoint as load_from")
        changes["load_from"] = load_from = load_from or start.get("checkpoint")
    if preprocessor := result.get("data_preprocessor"):
        if type_of(preprocessor, "DetDataPreprocessor") != "DetDataPreprocessor":
            raise unsupported("model.data_preprocessor", type_of(preprocessor), "Use DetDataPreprocessor")
        # The pipeline has taken these over, or data.augment has replaced them.
        result["data_preprocessor"] = {**preprocessor, "batch_augments": None}
        if STRIDE % (divisor := preprocessor.get("pad_size_divisor") or 1):
            result["size_divisor"] = divisor
    return result, changes


def _check_top_level(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> None:
    """Any other name in the file is a variable of its own, unless it looks like a slip."""
    known = OUR_KEYS | THEIR_KEYS
    for key in sorted(values.keys() - known):
        if key in _OF_VERSION_2:
            raise CrayfishError(f"config.{key} is from MMDetection 2; version 3 has {_OF_VERSION_2[key]}")
        if (nearest := get_close_matches(key, known, 1, 0.9)) and not _is_used(values, key):
            raise CrayfishError(f"config: unknown key {key!r}. Did you mean {nearest[0]!r}?")
    for top in sorted({key.partition(".")[0] for key in overrides} - known):
        if top not in values:
            raise CrayfishError(f"config: unknown key {top!r}. {suggest(top, known)}")
        options = {"data_root": "--data", "max_epochs": "--epochs", "batch_size": "--batch-size"}
        places = [key for key, value in _dotted(values, all_levels=True).items() if value == values[top] and key != top]
        instead = options.get(top) or next((key for key in places if key.partition(".")[0] in known), "the key itself")
        raise CrayfishError(f"{top} is only a variable of the config, so setting it now does nothing; set {instead}")


def _with_their_overrides(
    values: Mapping[str, Any], overrides: Mapping[str, Any], override: Override
) -> dict[str, Any]:
    """A new `type` drops a component's arguments, but `optim_wrapper.type=AmpOptimWrapper` must keep its optimiser."""
    result, rest = dict(values), {}
    for key, value in overrides.items():
        top, _, inner = key.partition(".")
        if inner == "type" and top in THEIR_KEYS:
            result[top] = {**(result.get(top) or {}), "type": value}
        else:
            rest[key] = value
    return override(result, rest)


def _idle_variables(config: Mapping[str, Any]) -> Iterator[str]:
    """Variables that look like settings, but whose value reaches no key. MMDetection would ignore them too."""
    for name in ("data_root", "metainfo", "classes", "train_pipeline", "test_pipeline", "max_epochs", "base_lr"):
        if config.get(name) and not _is_used(config, name):
            yield f"the variable {name}, which no key takes"


def _is_used(config: Mapping[str, Any], name: str) -> bool:
    used = [config[key] for key in config.keys() & (OUR_KEYS | THEIR_KEYS)]
    value = config[name]
    return any(node == value or (isinstance(value, str) and str(node).startswith(value)) for node in _nodes(used))


def _with_plain_sync_bn(node: Any) -> Any:
    """MMCV's own MMSyncBN cannot even be built in a single process."""
    if isinstance(node, Mapping):
        return {key: _with_plain_sync_bn(value) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return type(node)(map(_with_plain_sync_bn, node))
    return "SyncBN" if node == "MMSyncBN" else node


def _nodes(node: Any) -> Iterator[Any]:
    yield node
    for child in node.values() if isinstance(node, Mapping) else node if isinstance(node, list | tuple) else ():
        yield from _nodes(child)


def _dotted(values: Mapping[str, Any], all_levels: bool = False, prefix: str = "") -> dict[str, Any]:
    """Our sections by dotted key. Their values stay whole, since a class name in `aliases` may hold a dot."""
    result: dict[str, Any] = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        is_section = all_levels or name in ("data", "data.read", "data.split", "optimizer", "schedule")
        if is_section and isinstance(value, Mapping):
            result |= ({name: value} if all_levels else {}) | _dotted(value, all_levels, f"{name}.")
        else:
            result[name] = value
    return result


def _is_scoped(model: Any) -> bool:
    """MMEngine marks what comes from an `mmdet::` base in this way."""
    return isinstance(model, Mapping) and model.get("_scope_") == "mmdet"


def _unscoped(node: Any) -> Any:
    """A copy without MMEngine's marks. `_delete_` is left over where there was nothing to delete."""
    if isinstance(node, Mapping):
        return {key: _unscoped(value) for key, value in node.items() if key not in ("_scope_", "_delete_")}
    return [_unscoped(item) for item in node] if isinstance(node, list | tuple | range) else node
