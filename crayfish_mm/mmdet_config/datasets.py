"""The dataloaders: their batch size, annotation files and classes."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.mmdet_config.keys import Changes, as_list, checked, type_of, unsupported

_LOADER_KEYS = (
    "batch_size", "dataset", "num_workers", "persistent_workers", "pin_memory", "prefetch_factor", "sampler",
    "batch_sampler", "drop_last", "collate_fn", "worker_init_fn", "timeout",
)  # fmt: skip
_DATASET_KEYS = (
    "type", "data_root", "ann_file", "data_prefix", "metainfo", "pipeline", "filter_cfg", "test_mode", "backend_args",
    "serialize_data", "lazy_init", "max_refetch", "return_classes",
)  # fmt: skip
_COCO = ("", "CocoDataset")
_SAMPLERS = ("", "DefaultSampler", "InfiniteSampler", "AspectRatioBatchSampler")
_ANY_FORMAT = "Give the data's folder with --data (data.root) instead: LabelMe, COCO, YOLO and VOC are read as they are"


@dataclass(frozen=True)
class Source:
    """One annotation file's data set, with what the wrappers around it add."""

    where: str
    values: Mapping[str, Any]
    pipeline: list[Any]
    repeat: int

    @property
    def root(self) -> Path:
        return Path(self.values.get("data_root") or "").expanduser()

    @property
    def labels(self) -> Path:
        return self.root / self.values["ann_file"]

    @property
    def images(self) -> Path:
        prefixes = self.values.get("data_prefix") or {}
        return self.root / (prefixes.get("img") or prefixes.get("img_path") or "")

    @property
    def is_placeholder(self) -> bool:
        """Whether it names no file, or the absent copy of COCO that MMDetection's own configs name."""
        return not self.values.get("ann_file") or (self.root == Path("data/coco") and not self.labels.exists())


def sources(config: Mapping[str, Any], split: str) -> list[Source]:
    loader = checked(config.get(f"{split}_dataloader"), f"{split}_dataloader", _LOADER_KEYS)
    return list(_unwrapped(loader["dataset"], f"{split}_dataloader.dataset")) if "dataset" in loader else []


def _unwrapped(dataset: Mapping[str, Any], where: str) -> Iterator[Source]:
    if (kind := type_of(dataset)) == "ClassBalancedDataset":
        raise unsupported(where, kind, "Use the dataset inside it. data.repeat repeats all images alike")
    if kind not in ("RepeatDataset", "MultiImageMixDataset", "ConcatDataset"):
        yield Source(where, dataset, as_list(dataset.get("pipeline")), 1)
        return
    inside = "datasets" if kind == "ConcatDataset" else "dataset"
    for key in dataset.keys() & {"ann_file", "data_root", "data_prefix", "metainfo"}:
        raise CrayfishError(f"config.{where}.{key}: this dataset is a {kind}, so set {where}.{inside}.{key}")
    for inner in as_list(dataset.get(inside)):
        for each in _unwrapped(inner, f"{where}.{inside}"):
            pipeline = each.pipeline + as_list(dataset.get("pipeline"))
            yield Source(each.where, each.values, pipeline, each.repeat * dataset.get("times", 1))


def loading(config: Mapping[str, Any], processes: int) -> Changes:
    """What `train_dataloader` says about batches. MMDetection's batch size is that of one device."""
    loader, train = checked(config.get("train_dataloader"), "train_dataloader", _LOADER_KEYS), sources(config, "train")
    changes: Changes = {}
    for key in ("sampler", "batch_sampler"):
        if type_of(loader.get(key)) not in _SAMPLERS:
            instead = "Every epoch draws each image data.repeat times, in random order; use DefaultSampler"
            raise unsupported(f"train_dataloader.{key}", type_of(loader[key]), instead)
    if "batch_size" in loader:
        changes["data.batch_size"] = loader["batch_size"] * processes
    if loader.get("num_workers") == 0:  # Any other number was chosen for the authors' machine.
        changes["data.workers"] = 0
    if any((each.repeat, each.pipeline) != (train[0].repeat, train[0].pipeline) for each in train):
        what = "a ConcatDataset whose parts differ in pipeline or repeats"
        raise unsupported("train_dataloader.dataset", what, "data.augment and data.repeat hold for all images")
    if train and train[0].repeat != 1:
        changes["data.repeat"] = train[0].repeat
    if any((each.values.get("filter_cfg") or {}).get("filter_empty_gt") for each in train):
        changes["data.train_on_empty"] = False
    return changes


def classes(config: Mapping[str, Any]) -> Changes:
    """As in MMDetection, `metainfo` gives the classes in order, and the labels of any other class are left out."""
    lists = {}
    for source in (*sources(config, "train"), *sources(config, "val")):
        if names := (source.values.get("metainfo") or {}).get("classes"):
            lists[source.where] = [str(name) for name in as_list(names)]  # ("claw") without a comma is a string.
    if not lists:
        return {}
    (first, names), *others = lists.items()
    for where, other in others:
        if other != names:
            raise CrayfishError(f"config.{where}.metainfo has the classes {other}, but {first}.metainfo has {names}")
    return {"data.read.classes": names, "data.read.aliases": {**{name: name for name in names}, "*": None}}


def files(config: Mapping[str, Any], given_root: str | None, unused: list[str]) -> Changes:
    """The annotation files, by their place in `data.root`. A `given_root` that lacks them is read as any folder is."""
    splits = {split: sources(config, split) for split in ("train", "val", "test")}
    # With `format_only`, the test file lists images and has no labels.
    if any(evaluator.get("format_only") for evaluator in as_list(config.get("test_evaluator"))):
        splits["test"] = []
    if given_root is not None and splits["train"] and not _holds(given_root, splits["train"]):
        first_root, named_files = splits["train"][0].root, not all(each.is_placeholder for each in splits["train"])
        splits = {split: [_moved(each, first_root, given_root) for each in found] for split, found in splits.items()}
        if not _holds(given_root, splits["train"]):
            unused += [f"the dataloaders' annotation files, which are not in {given_root}"] if named_files else []
            return {}
    if all(each.is_placeholder for each in splits["train"]):
        return {}

    listed: dict[Path, tuple[str, Source]] = {}
    for split, source in ((split, source) for split, found in splits.items() for source in found):
        if type_of(source.values) not in _COCO:
            raise unsupported(f"{source.where}.type", type_of(source.values), _ANY_FORMAT)
        checked(source.values, source.where, _DATASET_KEYS)
        # Configs often leave their base's test set in place, which MMDetection does not open while it trains.
        if split != "train" and (source.is_placeholder or (split == "test" and not source.labels.exists())):
            unused.append(f"{split}_dataloader, whose annotation file is not there")
        elif (first := listed.setdefault(source.labels, (split, source))[0]) == "train" != split == "val":
            unused.append(f"val_dataloader, which names the file of {first}_dataloader (val is split off from it)")
    root = given_root or _common_root([source for _, source in listed.values()])
    entries = [
        {"split": split, "labels": _inside(source.labels, root), "images": _inside(source.images, root)}
        for split, source in listed.values()
    ]
    return {"data.root": str(root), "data.read.files": entries}


def _holds(folder: Path | str, found: list[Source]) -> bool:
    """Whether these are all COCO files that lie in `folder`."""
    if not all(type_of(each.values) in _COCO and each.values.get("ann_file") for each in found):
        return False
    return all(each.labels.is_file() and not _inside(each.labels, folder).startswith("../") for each in found)


def _moved(source: Source, old_root: Path, new_root: str) -> Source:
    if source.root != old_root:
        return source
    return Source(source.where, {**source.values, "data_root": new_root}, source.pipeline, source.repeat)


def _common_root(found: list[Source]) -> Path:
    """`data_root`, unless the data sets differ in it or give their files by full paths."""
    shared = len({source.root for source in found}) == 1 and found[0].values.get("data_root")
    if shared and all(source.labels.is_relative_to(source.root) for source in found):
        return found[0].root
    folders = [folder.absolute() for source in found for folder in (source.labels.parent, source.images)]
    return Path(os.path.commonpath(folders))


def _inside(path: Path, root: Path | str) -> str:
    return Path(os.path.relpath(path, root)).as_posix()
