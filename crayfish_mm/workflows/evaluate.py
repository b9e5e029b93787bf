"""Scoring a model on images that it has not learnt from."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import PathLike, write_json
from crayfish_mm.common.images import Photo, write_jpeg
from crayfish_mm.common.notices import progress_bar
from crayfish_mm.common.prefetch import prefetch
from crayfish_mm.common.results_folder import replacing_results
from crayfish_mm.config import load_config, override, with_arguments
from crayfish_mm.data.cache import resized_pixels
from crayfish_mm.data.formats import read_dataset
from crayfish_mm.data.records import Record
from crayfish_mm.data.sample import locate
from crayfish_mm.data.split import apply_split
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.evaluation.coco_predictions import CocoPredictions
from crayfish_mm.evaluation.evaluator import DEFAULT_THRESHOLD, Evaluator, Scores
from crayfish_mm.evaluation.objects import Objects
from crayfish_mm.inference.predictor import Predictor
from crayfish_mm.mmdet_config.translate import THEIR_KEYS
from crayfish_mm.runtime.backends.base import is_export
from crayfish_mm.training.checkpoints import Checkpoint, holds_checkpoint
from crayfish_mm.training.held_out import held_out, reading_warnings
from crayfish_mm.training.run_paths import with_paths
from crayfish_mm.training.settings import Settings

SCORE_FILES = ("metrics.json", "pr_curves.png", "confusion.png")
_OVERLAYS = 12
_NO_MODEL = {"model": {}, "optimizer": {}, "schedule": {"epochs": 1}}


def evaluate(
    model: PathLike,
    data: PathLike | None = None,
    *,
    split: str | None = None,
    config: PathLike | None = None,
    out: PathLike | None = None,
    conf: float | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> dict[str, Any]:
    """Score a model on held-out images, and return the metrics. The arguments are those of `crayfish test`.

    Args:
        model: A checkpoint, an export, or any tool's COCO predictions (.json).
        data: A labelled folder or file. By default, the one that the model was trained on.
        split: "val" or "test". By default, test if there is one.
        out: A folder for metrics.json, figures and overlays.
        conf: For a file of predictions, the confidence threshold that was chosen on val.
    """
    if split not in (None, "val", "test"):
        raise CrayfishError(f"split must be 'val' or 'test', not {split!r}")
    model, changes = Path(model), with_arguments(cfg_options, data=data)
    config_file, folder = (None if each is None else Path(each) for each in (config, out))
    if model.suffix.lower() == ".json":
        return _evaluate_predictions(model, config_file, changes, split, folder, conf)
    if conf is not None:
        raise CrayfishError("--conf is for a file of predictions; a model is scored at the threshold chosen on val")
    return _evaluate_model(model, config_file, changes, split, folder, device, precision)


def _evaluate_model(
    model: Path,
    config: Path | None,
    overrides: Mapping[str, Any],
    split: str | None,
    out: Path | None,
    device: str,
    precision: str,
) -> dict[str, Any]:
    """Score `model` at the threshold chosen on val.

    A `config` gives the network, and the data and the way to read it where it names them. The input size stays the one
    that the model was trained at, unless `overrides` change it.
    """
    if is_export(model):
        predictor = Predictor(model, device=device, precision=precision)
        card = with_paths(predictor.card, model)
        settings = _settings(card, config, overrides)
        if (settings.model, settings.data.img_size) != (Settings.of(card.config).model, card.img_size):
            raise CrayfishError(f"{model}: an export's network and size are fixed; to change them, export again")
        predictor.card = replace(card, config=settings.plain())
    else:
        checkpoint = Checkpoint.read(model)
        card, settings = checkpoint.card, _settings(checkpoint.card, config, overrides)
        changed = replace(card.at_size(settings.data.img_size), config=settings.plain())
        predictor = Predictor(replace(checkpoint, card=changed), device=device, precision=precision)
    with _results(out) as folder:
        images = held_out(card, settings.data, split)
        scores = score(predictor, images.records, settings.max_det, card.threshold)
        scores.metrics["split"] = images.split
        scores.metrics["warnings"] += images.warnings
        if folder:
            write_report(folder, scores, predictor, images.records)
    return scores.metrics


def _settings(card: ModelCard, config: Path | None, overrides: Mapping[str, Any]) -> Settings:
    values = card.config
    if config:
        # MMDetection's keys take effect as its config is translated. So does other data, which may lack its files.
        theirs = {key: value for key, value in overrides.items() if key.partition(".")[0] in THEIR_KEYS}
        overrides = {key: value for key, value in overrides.items() if key not in theirs}
        given = load_config(config, theirs, {key: overrides[key] for key in overrides.keys() & {"data.root"}})
        Settings.of(given).custom_imports.load()
        data = {key: value for key, value in given.get("data", {}).items() if key in ("root", "read") and value}
        values = {**values, **given, "data": values["data"] | data}
    return Settings.of(override(values, overrides))


def _evaluate_predictions(
    path: Path,
    config: Path | None,
    overrides: Mapping[str, Any],
    split: str | None,
    out: Path | None,
    threshold: float | None = None,
) -> dict[str, Any]:
    """Score another tool's COCO predictions. Of a `config`, only the data, `max_det` and `sexing` play a part.

    With no `threshold`, it is chosen on val if the file has predictions there, and is otherwise a fixed default.
    """
    settings = Settings.of(load_config(config, overrides) if config else override(_NO_MODEL, overrides))
    if settings.data.root is None:
        raise CrayfishError(f"{path} holds predictions; give the labels to score them against with --data")
    if threshold is not None and not 0 <= threshold <= 1:
        raise CrayfishError(f"--conf must be from 0 to 1, not {threshold}")
    dataset = read_dataset(locate(settings.data.root), settings.data.read)
    if settings.data.split.file:
        dataset = apply_split(dataset, Path(settings.data.split.file))
    predictions = CocoPredictions(path, dataset, settings.data.read.aliases, split)

    def scored(name: str, threshold: float | None) -> Scores:
        records = predictions.splits[name]
        evaluator = Evaluator(records, dataset.classes, predictions.has_masks, settings.max_det, settings.sexing)
        return evaluator.score(predictions.objects(records), threshold)

    source = "given" if threshold is not None else "val" if predictions.covers("val") else "default"
    if source == "default":
        threshold = DEFAULT_THRESHOLD
    elif source == "val" and predictions.split != "val":
        threshold = scored("val", None).metrics["threshold"]
    scores = scored(predictions.split, threshold)
    scores.metrics.update(split=predictions.split, threshold_from=source)
    scores.metrics["warnings"] += [*reading_warnings(dataset), *predictions.warnings()]
    with _results(out) as folder:
        if folder:
            _write_scores(folder, scores)
    return scores.metrics


def score(predictor: Predictor, records: Sequence[Record], max_det: int, threshold: float | None) -> Scores:
    """With no `threshold`, the best one on these images is chosen, so they must be the validation images."""
    card = predictor.card
    evaluator = Evaluator(records, card.classes, card.has_masks, max_det, card.sexing)
    return evaluator.score(detect_all(predictor, evaluator), threshold)


def agreement(predictor: Predictor, records: Sequence[Record]) -> dict[str, Any]:
    """How many instances a model shares, at IoU 0.5, with another model whose labels the `records` have."""
    metrics = score(predictor, records, Settings.of(predictor.card.config).max_det, predictor.conf).metrics
    key = "segm_f1" if predictor.card.has_masks else "bbox_f1"
    by_class = {name: row[key] for name, row in metrics["per_class"].items()}
    return {"images": len(records), "f1": metrics[key], "f1_per_class": by_class}


def detect_all(predictor: Predictor, evaluator: Evaluator) -> list[Objects]:
    """All that can count towards the scores, for each of the evaluator's images."""
    card = predictor.card

    def read(record: Record) -> Photo:
        pixels = resized_pixels(record, predictor.plan(record.width, record.height))
        return Photo(pixels, record.width, record.height, record.source)

    found = []
    for photo in progress_bar(prefetch(read, evaluator.records), total=len(evaluator.records), unit="image"):
        (seen,) = predictor.passes([photo.result()])
        found.append(evaluator.detect(seen.outputs, seen.plan, card.nms_iou, card.decoder))
    return found


def spread[T](items: Sequence[T], count: int) -> list[T]:
    """At most `count` of `items`, at even steps."""
    count = min(count, len(items))
    return [items[step * len(items) // count] for step in range(count)]


def write_report(folder: Path, scores: Scores, predictor: Predictor, records: Sequence[Record]) -> None:
    """The metrics, their figures, and overlays."""
    write_overlays(folder, predictor, records)
    _write_scores(folder, scores)


def write_overlays(folder: Path, predictor: Predictor, records: Sequence[Record]) -> None:
    """Of images spread evenly through `records`."""
    for number, record in enumerate(spread(records, _OVERLAYS), 1):
        path = folder / "overlays" / f"{number:02}_{Path(record.name).stem[:100]}.jpg"
        write_jpeg(path, replace(predictor(predictor.read(record.source)), source=record.source).plot())


def _write_scores(folder: Path, scores: Scores) -> None:
    from crayfish_mm.evaluation.figures import plot_confusion, plot_precision_recall

    plot_precision_recall(folder / "pr_curves.png", scores)
    plot_confusion(folder / "confusion.png", scores.metrics)
    write_json(folder / "metrics.json", scores.metrics)  # Last, since it marks a run as finished.


@contextmanager
def _results(out: Path | None) -> Iterator[Path | None]:
    """Where to write what then replaces the last scores in `out`; None without an `out`."""
    if out is None:
        yield None
        return
    if holds_checkpoint(out):
        raise CrayfishError(f"{out} holds a run's own results; give another --out, such as {out / 'test'}")
    with replacing_results(out, "test", SCORE_FILES, _unlisted_scores) as results:
        yield results.folder


def _unlisted_scores(out: Path) -> list[Path]:
    """What version 0.2.0 wrote there, which is known by the keys of its metrics.json."""
    with suppress(OSError, ValueError, TypeError):
        if {"protocol", "per_class"} <= set(json.loads((out / "metrics.json").read_bytes())):
            files = [*(out / name for name in SCORE_FILES), *out.glob("overlays/[0-9][0-9]_*.jpg")]
            return list(filter(Path.is_file, files))
    return []
