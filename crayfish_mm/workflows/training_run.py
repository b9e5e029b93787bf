"""One run in its work directory: training on a split data set, and then scoring what it has learnt."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lightning import Callback

from crayfish_mm.common.files import write_json
from crayfish_mm.common.processes import is_first_process
from crayfish_mm.data.records import Dataset, Record
from crayfish_mm.evaluation.evaluator import learnt_nothing
from crayfish_mm.evaluation.figures import plot_history
from crayfish_mm.inference.predictor import Predictor
from crayfish_mm.inference.sex_threshold import choose_sex_threshold
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.training.fit import fit
from crayfish_mm.training.hardware import device_name
from crayfish_mm.training.held_files import wait_until_current, write_all_or_defer, write_or_defer
from crayfish_mm.training.settings import Settings
from crayfish_mm.training.starting_weights import StartingWeights
from crayfish_mm.workflows.evaluate import agreement, score, write_overlays, write_report

_FEW_FOR_VAL = 5


@dataclass(frozen=True)
class Run:
    """A finished run.

    Attributes:
        metrics: The best checkpoint's scores on val, as in metrics.json. Of several processes, only the first has them.
    """

    work_dir: Path
    metrics: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def best(self) -> Path:
        """The checkpoint of the epoch that scored best on val or, without a val, of the last."""
        return self.work_dir / "best.ckpt"

    @property
    def last(self) -> Path:
        return self.work_dir / "last.ckpt"


def train_and_score(
    settings: Settings,
    dataset: Dataset,
    work_dir: Path,
    callbacks: Sequence[Callback] = (),
    start: StartingWeights | None = None,
    unseen: Sequence[Record] = (),
) -> Run:
    """`unseen` are photographs with a teacher's labels that the run does not learn, for when there is no val."""
    recorder = fit(settings, dataset, work_dir, callbacks, start)
    if not is_first_process():
        return Run(work_dir)
    checkpoint, val = Checkpoint.read(work_dir / "best.ckpt"), dataset.subset("val")
    predictor = Predictor(checkpoint, device=settings.accelerator, precision=settings.precision)
    # Gonads are painted out to choose this threshold, so even training images show something new.
    checked = val or [record for record in dataset.subset("train") if not record.model_made]
    predictor.card = replace(predictor.card, sex_threshold=choose_sex_threshold(predictor, checked))
    scores = score(predictor, val, settings.max_det, threshold=None) if val else None
    metrics = scores.metrics if scores else _without_val(predictor, dataset, unseen)
    predictor.conf = metrics["threshold"]
    predictor.card = replace(predictor.card, threshold=predictor.conf)
    card = replace(checkpoint.card, threshold=predictor.conf, sex_threshold=predictor.card.sex_threshold)
    write_or_defer(checkpoint.path, lambda target: replace(checkpoint, path=target, card=card).write())
    wait_until_current(checkpoint.path)
    metrics.update(
        split="val" if val else None,
        epochs=len(recorder.history),
        best_epoch=recorder.best_epoch,
        train_seconds=round(sum(row["seconds"] for row in recorder.history), 1),
        work_dir=str(work_dir),
        device=device_name(predictor.network.device),
        **recorder.gpu_use(),
    )
    write_all_or_defer(work_dir, lambda folder: plot_history(folder / "curves.png", recorder.history))
    if scores:
        metrics["warnings"] += learnt_nothing(metrics)
        if len(val) < _FEW_FOR_VAL:
            metrics["warnings"].append(f"val has only {len(val)} of the images, so these scores are rough")
        write_all_or_defer(work_dir, lambda folder: write_report(folder, scores, predictor, val))
    else:
        write_all_or_defer(work_dir, lambda folder: write_overlays(folder, predictor, unseen or checked))
        write_all_or_defer(work_dir, lambda folder: write_json(folder / "metrics.json", metrics))
    return Run(work_dir, metrics)


def _without_val(predictor: Predictor, dataset: Dataset, unseen: Sequence[Record]) -> dict[str, Any]:
    """There is no mAP, and the threshold stays the default: one chosen on training images would be too high."""
    checked = sum(bool(record.label_file) and not record.model_made for record in dataset.subset("train"))
    reason = f"all {checked} checked images were needed for training" if checked else "no label is a person's"
    warnings = [f"this model's accuracy has not been measured, because {reason}. Label more and run `crayfish test`"]
    metrics: dict[str, Any] = {"threshold": predictor.conf, "threshold_from": "default", "warnings": warnings}
    if unseen:
        metrics["teacher_agreement"] = agreement(predictor, unseen)
        warnings.append("agreement with the teacher is not accuracy: both may make the same mistakes")
    return metrics
