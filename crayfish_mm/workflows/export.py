"""Exporting: a model is written aside, checked against its checkpoint, and only then put in place."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from crayfish_mm.animals.sexing import SexRule
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import PathLike
from crayfish_mm.common.images import read_image
from crayfish_mm.config import override
from crayfish_mm.data.examples import PlainImages
from crayfish_mm.data.records import Record
from crayfish_mm.data.sample.scenes import draw_scene
from crayfish_mm.export.formats import to_openvino, write_model
from crayfish_mm.export.graph import trace
from crayfish_mm.export.parity import check_parity, non_square
from crayfish_mm.inference.predictor import Predictor
from crayfish_mm.labelling.pseudo_labels import pseudo_labels
from crayfish_mm.labelling.unlabelled import unlabelled_images
from crayfish_mm.models.complexity import complexity
from crayfish_mm.models.detectors.mmdet import MMDetector
from crayfish_mm.models.detectors.yolo import YOLODetector
from crayfish_mm.runtime.backends.base import CARD_KEY, FORMATS, ExportedNetwork, is_export
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.training.held_out import read_for_model
from crayfish_mm.training.provenance import with_looks
from crayfish_mm.training.run_paths import remember_paths
from crayfish_mm.training.settings import Settings
from crayfish_mm.workflows.evaluate import score, spread

_PARITY_IMAGES = 3
_CALIBRATION_IMAGES = 64


@dataclass(frozen=True)
class Export:
    """A written model, which serves wherever a model's path does. `report` is what `crayfish export --json` prints."""

    path: Path
    report: dict[str, Any] = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.path)


def export_model(
    model: PathLike,
    out: PathLike,
    *,
    format: str | None = None,
    int8: bool = False,
    img_size: int | None = None,
    data: PathLike | None = None,
    max_drop: float = 0.1,
) -> Export:
    """Write a checkpoint as an ONNX or OpenVINO model. The arguments are those of `crayfish export`.

    Args:
        out: A file that ends in .onnx, or in .xml for OpenVINO. `format`, if given, must agree with it.
        data: The photographs that INT8 calibrates on. By default, those that the model was trained on.
        max_drop: The most mAP50-95 that INT8 may lose on val.
    """
    out, suffixes = Path(out), {name: suffix for suffix, name in FORMATS.items()}
    if format and format not in suffixes:
        raise CrayfishError(f"unknown format {format!r}; use {' or '.join(suffixes)}")
    if format and out.suffix.lower() != suffixes[format]:
        raise CrayfishError(f"for --format {format}, --out must end in {suffixes[format]}, not be {out}")
    return Export(out, _export(Path(model), out, int8, img_size, None if data is None else str(data), max_drop))


def _export(
    source: Path, out: Path, int8: bool, img_size: int | None, data: str | None, max_drop: float
) -> dict[str, Any]:
    if not is_export(out) or out.is_dir():
        raise CrayfishError(f"--out must name a file that ends in .onnx, or .xml for OpenVINO, not {out}")
    if is_export(source):
        raise CrayfishError(f"{source} is an export already; give the checkpoint that it came from")
    if not 0 <= max_drop <= 1:
        raise CrayfishError(f"--max-drop must be from 0 to 1, not {max_drop}")
    targets = [out] if out.suffix.lower() == ".onnx" else [out.with_suffix(".bin"), out]
    _spare_other_files(targets)
    checkpoint = Checkpoint.read(source)
    changes = {"views.count": 1} | ({} if img_size is None else {"data.img_size": img_size})
    settings = Settings.of(override(checkpoint.card.config, changes))
    detector, size = checkpoint.detector(), settings.data.img_size
    if isinstance(detector, MMDetector):
        raise CrayfishError(
            f"{source} is one of MMDetection's detectors, whose post-processing cannot be exported; "
            "`crayfish predict` runs the checkpoint itself"
        )
    # A DETR's boxes pass through its matrix products, where bfloat16 would round them to a few pixels.
    facts = {"int8": False, "bf16": isinstance(detector, YOLODetector), "complexity": complexity(detector, size)}
    card = replace(with_looks(checkpoint.card).at_size(size), config=settings.plain(), export=facts)
    reference = Predictor(replace(checkpoint, card=card), device="cpu", precision="float32")
    train, val = _images(reference, settings, data, needed=int8)
    if real := spread(val, _PARITY_IMAGES):
        pictures = [read_image(real[index % len(real)].source, 2 * size).pixels for index in range(_PARITY_IMAGES)]
    else:
        pictures = [draw_scene(0, index, bool(SexRule.for_card(card)), True).pixels for index in range(_PARITY_IMAGES)]

    kind = FORMATS[out.suffix.lower()]
    report: dict[str, Any] = {"model": str(out), "format": kind, "img_size": size, "int8": None}
    graph = trace(detector, card.crop_size)
    model = graph if kind == "onnx" else to_openvino(graph)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=out.parent) as scratch:
        trial = Path(scratch) / f"model{out.suffix.lower()}"
        write_model(model, card, trial)
        parity = check_parity(reference, _on_trial(trial, "float32"), list(non_square(pictures, size)))
        report["parity"] = {**parity, "images": "real" if real else "synthetic"}
        if int8:
            from crayfish_mm.export.quantise import float_nodes, quantise

            images = PlainImages(spread(train, _CALIBRATION_IMAGES), size, card.resize)
            inputs = [images.window(index, card.crop_size) for index in range(len(images))]
            model = quantise(model, float_nodes(graph.graph), inputs)
            write_model(model, replace(card, export=facts | {"int8": True}), trial)
            change = _change(reference, _on_trial(trial, "auto"), val, settings.max_det, max_drop)
            report["int8"] = {"calibration_images": len(images), "val_images": len(val), "scores": change}
        remember_paths(card)
        for target in targets:
            trial.with_suffix(target.suffix.lower()).replace(target)
    return report | {"files": [str(target) for target in targets]}


def _spare_other_files(targets: Sequence[Path]) -> None:
    """Only an earlier export may be replaced. The last of the `targets` is the file that would hold its card."""
    if existing := [path for path in targets if path.exists()]:
        content = targets[-1].read_bytes() if targets[-1].is_file() else b""
        if not (CARD_KEY.encode() in content and b"format_version" in content):
            raise CrayfishError(f"{existing[-1]} is not from `crayfish export`, and is left alone; give another --out")


def _on_trial(path: Path, precision: str) -> Predictor:
    """Open an export that is being checked, without keeping its compiled form in the cache."""
    predictor = Predictor(path, device="cpu", precision=precision)
    cast(ExportedNetwork, predictor.network).cache = None
    return predictor


def _images(
    reference: Predictor, settings: Settings, data: str | None, needed: bool
) -> tuple[list[Record], list[Record]]:
    """Train and val images. Data that the run has not seen, and that has no such splits, is dealt between the two.

    Where no checked labels can serve as val, photographs with the `reference`'s own answers as their labels do.
    """
    card, source = reference.card, settings.data.model_copy(update={"root": data or settings.data.root})
    try:
        dataset, _ = read_for_model(card, source, labels_needed=False)
    except CrayfishError as error:
        if data:
            raise
        if needed:
            raise CrayfishError(f"INT8 needs photographs; name them with --data. The run's own: {error}") from error
        return [], []
    train, val, unsplit = (dataset.by_split().get(split, []) for split in ("train", "val", None))
    if not (train and val):
        train, val = train + unsplit[1::2], val + unsplit[::2]
    if needed and not (train and val):
        images = {each.name: Path(str(each.source)) for each in (*train, *val)} | unlabelled_images(dataset)
        chosen = dict(spread(list(images.items()), 2 * _CALIBRATION_IMAGES))
        if not (answered := list(pseudo_labels(reference, chosen, {name: name for name in card.classes}))):
            raise CrayfishError(f"INT8 cannot be checked: the model finds nothing in {dataset.root}, which has no val")
        train, val = answered[::2], answered[1::2]
    return train, val or train


def _change(
    reference: Predictor, quantised: Predictor, val: Sequence[Record], max_det: int, max_drop: float
) -> dict[str, dict[str, float]]:
    """Without a person's labels, the score is the F1 of agreement with the float model."""
    before, after = (score(each, val, max_det, each.card.threshold).metrics for each in (reference, quantised))
    measure = "f1" if val[0].model_made else "mAP"
    names = [name for kind in ("bbox", "segm") if (name := f"{kind}_{measure}") in before]
    for name in names:
        if before[name] - after[name] > max_drop:
            raise CrayfishError(
                f"INT8 takes {name} on val from {before[name]:.3f} to {after[name]:.3f}, so nothing was written; "
                "export without --int8, or allow it with --max-drop"
            )
    return {name: {"float": before[name], "int8": after[name], "change": after[name] - before[name]} for name in names}
