"""One bar for the whole run, with the time left, and a line per epoch."""

import sys
import time
from datetime import timedelta
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.utilities import rank_zero_only
from tqdm import tqdm

from crayfish_mm.common.notices import progress_bar
from crayfish_mm.training.recorder import Recorder

_SHOWN = ("mAP", "mAP_50")


class Progress(Callback):
    """Where output goes to a file there is no bar, and the lines carry the time left."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._bar: tqdm | None = None

    @rank_zero_only
    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._epochs, per_epoch = module.settings.epochs, int(trainer.num_training_batches)
        self._first = self._reported = len(self.recorder.history)
        self._started = time.perf_counter()
        total, done = self._epochs * per_epoch, self._first * per_epoch
        self._bar = progress_bar(total=total, initial=done, unit="batch", smoothing=0)

    def on_train_batch_end(self, *args: Any) -> None:
        if self._bar is not None:
            self._bar.update()

    @rank_zero_only
    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        """Lightning runs checkpoint callbacks last, so an epoch's row exists only once the next begins."""
        for row in self.recorder.history[self._reported :]:
            self._reported += 1
            pace = (time.perf_counter() - self._started) / (self._reported - self._first)
            values = "  ".join(f"{k} {v:.3f}" for k, v in row.items() if k.startswith("loss") or k.endswith(_SHOWN))
            left = timedelta(seconds=round(pace * (self._epochs - self._reported)))
            tqdm.write(f"epoch {self._reported}/{self._epochs}  {values}  {left} left")
            sys.stdout.flush()

    @rank_zero_only
    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self.on_train_epoch_start(trainer, module)
        if self._bar is not None:
            self._bar.close()
