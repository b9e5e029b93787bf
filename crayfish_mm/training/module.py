"""The one LightningModule."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import Pixels
from crayfish_mm.data.examples import PlainImages
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.detection.postprocess import Outputs
from crayfish_mm.detection.tiles import tiled_outputs
from crayfish_mm.evaluation.evaluator import Evaluator, fitness
from crayfish_mm.evaluation.objects import Objects
from crayfish_mm.models.detectors.base import Detector
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.training.cuda_graph import capture_raw
from crayfish_mm.training.datamodule import Batch, stack_images
from crayfish_mm.training.ema import MovingAverage
from crayfish_mm.training.optimizers import build_optimizer, lr_multiplier
from crayfish_mm.training.param_schedulers import ParamSchedulers
from crayfish_mm.training.scaling import shares_statistics
from crayfish_mm.training.settings import Settings
from crayfish_mm.training.sync_norm import share_batch_statistics

_MAX_BAD_STEPS = 10


class DetectorTraining(LightningModule):
    """Trains a detector and validates its moving average, if there are images for that.

    Attributes:
        epoch_losses: Each step's losses so far in this epoch.
        metrics: This epoch's validation scores, or None if it had no validation.
    """

    def __init__(self, detector: Detector, card: ModelCard, settings: Settings, val: PlainImages) -> None:
        super().__init__()
        self.detector, self.card, self.settings, self.val = detector, card, settings, val
        if val.records:
            self.evaluator = Evaluator(val.records, card.classes, detector.has_masks, settings.max_det, settings.sexing)
        self.epoch_losses: list[dict[str, Tensor]] = []
        self.metrics: dict[str, Any] | None = None
        self._stored_average: dict[str, Tensor] | None = None
        self._graphed: list[Callable[[Tensor], tuple[Tensor, ...]]] = []  # in a list, so as not to be a submodule
        self._bad_steps = 0
        self._schedulers: ParamSchedulers | None = None

    def configure_optimizers(self) -> torch.optim.Optimizer:
        schedule = self.settings.schedule
        pretrained = {
            name: schedule.pretrained_factor
            for name, part in self.detector.named_modules()
            if hasattr(part, "load_pretrained") and getattr(part, "pretrained", False)
        }
        factors = pretrained | schedule.lr_factors
        optimizer = build_optimizer(self.detector, self.settings.optimizer, factors, schedule.paramwise_cfg)
        if schedule.param_scheduler is not None:
            self._batches_per_epoch = len(self.trainer.datamodule.batches())  # type: ignore[attr-defined]
            self._schedulers = ParamSchedulers(optimizer, schedule, self._batches_per_epoch)
        return optimizer

    def on_train_start(self) -> None:
        schedule = self.settings.schedule
        self.average = MovingAverage(self.detector, schedule.ema_ramp, schedule.ema_decay, schedule.ema_buffers)
        if shares_statistics(self.settings):
            share_batch_statistics(self.detector)
        if self._stored_average:
            self.average.model.load_state_dict(self._stored_average)
        self._steps = int(self.trainer.estimated_stepping_batches)
        self._parameters_list = list(self.detector.parameters())

    def on_train_epoch_start(self) -> None:
        seed = np.random.SeedSequence([self.settings.seed, self.current_epoch, self.global_rank])
        torch.manual_seed(seed.generate_state(1)[0])  # so that a resumed epoch draws what it would have drawn
        self.epoch_losses, self.metrics = [], None
        # Lightning counts from the first epoch; counting back from the last always validates that one.
        schedule, epochs = self.settings.schedule, self.settings.epochs
        due = (epochs - 1 - self.current_epoch) % schedule.val_interval == 0
        self.trainer.check_val_every_n_epoch = 1 if due else epochs + 1
        if schedule.l1_from is not None and self.current_epoch >= round(schedule.l1_from * epochs):
            for head in self.detector.modules():
                if hasattr(head, "use_l1"):  # YOLOX's head has this switch.
                    head.use_l1 = True  # type: ignore[assignment]

    def training_step(self, batch: Batch) -> Tensor:
        alone_on_a_gpu = self.device.type == "cuda" and self.trainer.world_size == 1
        same_shapes = self.detector.graphable and not any(labels.frame for labels in batch.labels)
        if alone_on_a_gpu and self.settings.cuda_graph and same_shapes:
            self._graphed = self._graphed or [capture_raw(self.detector, batch.images)]
            losses = self.detector.raw_loss(self._graphed[0](batch.images), batch.images.shape[2:], batch.samples())
        else:
            losses = self.detector.loss(batch.images, batch.samples())
        self.epoch_losses.append({name: loss.detach() for name, loss in losses.items()})
        return torch.stack(list(losses.values())).sum() * self.settings.schedule.loss_scale

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Set the rates and clip. Gradients are already shared here, so all processes skip a bad step together."""
        schedule = self.settings.schedule
        if self._schedulers:
            batch = self.current_epoch * self._batches_per_epoch + len(self.epoch_losses) - 1
            self._schedulers.apply(optimizer, batch)
        else:
            multiplier = schedule.lr_scale * lr_multiplier(self.global_step, self._steps, schedule)
            for group in optimizer.param_groups:
                group["lr"] = optimizer.defaults["lr"] * group["factor"] * multiplier
        norm = torch.nn.utils.clip_grad_norm_(self._parameters_list, schedule.clip_norm or math.inf, foreach=True)
        self._bad_steps = 0 if norm.isfinite() else self._bad_steps + 1
        if self._bad_steps:
            optimizer.zero_grad()
            self.average.restore_statistics()
        if self._bad_steps == _MAX_BAD_STEPS:
            raise CrayfishError(
                f"training diverged in epoch {self.current_epoch + 1}: {_MAX_BAD_STEPS} steps in a row had non-finite "
                "gradients. Checkpoints written so far are intact; try a lower optimizer.lr"
            )

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        step = self.global_step + 1
        super().optimizer_step(*args, **kwargs)
        self.average.update(step)

    def on_validation_epoch_start(self) -> None:
        if self.trainer.world_size > 1:
            self.average.share_from_first_process()
        self._found: dict[int, Objects] = {}

    def validation_step(self, batch: Batch) -> None:
        model: Any = self.average.model
        if self.settings.data.crop_size:  # The pictures may be too large for one pass.

            def network(pixels: Pixels) -> Outputs:
                return model.outputs(stack_images([pixels]).to(self.device))[0]

            answers = [
                tiled_outputs(network, self.card, each) for each in batch.images.permute(0, 2, 3, 1).cpu().numpy()
            ]
        else:
            answers = model.outputs(batch.images)
        for index, outputs in zip(batch.indices, answers, strict=True):
            self._found[index] = self.evaluator.detect(
                outputs, self.val.plans[index], model.nms_iou, model.decoder_kind
            )

    def on_validation_epoch_end(self) -> None:
        shards: list[Any] = [self._found] * self.trainer.world_size
        if self.trainer.world_size > 1:
            torch.distributed.all_gather_object(shards, self._found)
        found = {index: objects for shard in shards for index, objects in shard.items()}
        self.metrics = self.evaluator.score([found[index] for index in range(len(self.val))]).metrics
        self.card = replace(self.card, threshold=self.metrics["threshold"])
        # This is what callbacks such as EarlyStopping can monitor. Every process has the same values.
        scores = {name: value for name, value in self.metrics.items() if isinstance(value, float)}
        self.log_dict(scores | {"fitness": fitness(self.metrics)}, logger=False)

    def checkpoint(self, path: Path) -> Checkpoint:
        return Checkpoint(path, self.card, self.average.model.state_dict())

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """`state_dict` holds the average, as in best.ckpt, so that either file serves as a model."""
        checkpoint["training_state_dict"] = checkpoint["state_dict"]
        checkpoint.update(self.checkpoint(Path()).contents())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._stored_average, checkpoint["state_dict"] = checkpoint["state_dict"], checkpoint["training_state_dict"]
        self.card = replace(self.card, threshold=checkpoint["crayfish"]["threshold"])
