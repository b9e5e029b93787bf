"""What happens at the end of each epoch: the logs, the checkpoints, and stopping early."""

import time
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO
from pynvml import NVMLError

from crayfish_mm.common.files import write_csv
from crayfish_mm.evaluation.evaluator import fitness
from crayfish_mm.training.checkpoints import read_contents, write_contents
from crayfish_mm.training.held_files import place_deferred, wait_until_current, write_or_defer

_SAMPLE_EVERY = 8


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        # The state of Lightning's ModelCheckpoint is a list of the user's paths, which a model file must not hold.
        if states := checkpoint.get("callbacks"):
            checkpoint["callbacks"] = {key: state for key, state in states.items() if "dirpath" not in state}
        write_or_defer(Path(path), lambda target: write_contents(target, checkpoint))

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_contents(Path(path))


class Recorder(Checkpoint):
    """`history` has a row per epoch. It is stored in last.ckpt, and all else that a resume needs follows from it."""

    def __init__(self, work_dir: Path, patience: int | None) -> None:
        self.work_dir, self.patience = work_dir, patience
        self.history: list[dict[str, float]] = []
        self._stopped_by_callback = False

    @property
    def best_epoch(self) -> int:
        """Counts from 1. Of equally good epochs it is the last, so a run is not stopped before it scores at all."""
        scored = [(row["fitness"], row["epoch"]) for row in self.history if "fitness" in row]
        return int(max(scored)[1]) if scored else len(self.history)

    @property
    def stopped_early(self) -> bool:
        out_of_patience = self.patience is not None and len(self.history) - self.best_epoch >= self.patience
        return out_of_patience or self._stopped_by_callback

    def gpu_use(self) -> dict[str, float | None]:
        """The first device's peak memory, and the mean share of time that it was busy while batches ran."""
        memory, busy = (
            [row[key] for row in self.history if key in row] for key in ("gpu_memory_mb", "gpu_utilisation")
        )
        return {"peak_gpu_memory_mb": max(memory, default=None), "gpu_utilisation": fmean(busy) if busy else None}

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "stopped_by_callback": self._stopped_by_callback}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]
        self._stopped_by_callback = state_dict.get("stopped_by_callback", False)

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        self._started = time.perf_counter()
        self._busy: list[float] = []

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        if module.device.type == "cuda" and index % _SAMPLE_EVERY == _SAMPLE_EVERY // 2:
            with suppress(NVMLError):  # A MIG slice, for one, does not report it.
                self._busy.append(torch.cuda.utilization(module.device) / 100)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        names = list(module.epoch_losses[0])
        losses = torch.stack([step[name] for step in module.epoch_losses for name in names]).view(-1, len(names))
        means = trainer.strategy.reduce(losses.where(losses.isfinite(), torch.nan).nanmean(0))
        row = {
            "epoch": trainer.current_epoch + 1,
            "seconds": round(time.perf_counter() - self._started, 2),
            "lr": max(group["lr"] for group in trainer.optimizers[0].param_groups),
            **dict(zip(names, means.tolist(), strict=True)),
        }
        if module.device.type == "cuda":
            row["gpu_memory_mb"] = round(torch.cuda.max_memory_reserved(module.device) / 2**20)
            row |= {"gpu_utilisation": fmean(self._busy)} if self._busy else {}
        if module.metrics:
            row |= {name: value for name, value in module.metrics.items() if isinstance(value, float)}
            row["fitness"] = fitness(module.metrics)
        self.history.append(row)
        self._stopped_by_callback = trainer.should_stop
        for logger in trainer.loggers:
            logger.log_metrics(row, step=row["epoch"])
        if trainer.is_global_zero:
            if (module.metrics or not module.val.records) and self.best_epoch == row["epoch"]:
                write_or_defer(self.work_dir / "best.ckpt", lambda target: module.checkpoint(target).write())
            self._write_log()
        trainer.save_checkpoint(self.work_dir / "last.ckpt", weights_only=False)
        if trainer.is_global_zero:
            place_deferred(self.work_dir)
        trainer.should_stop = self.stopped_early

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero:
            wait_until_current(self.work_dir / "best.ckpt")  # It is scored next.

    def _write_log(self) -> None:
        columns = list({name: None for row in self.history for name in row})
        rows = [[row.get(name, "") for name in columns] for row in self.history]
        with suppress(PermissionError):  # The deferred copy is open too. The next epoch writes every row again.
            write_or_defer(self.work_dir / "log.csv", lambda target: write_csv(target, columns, rows))
