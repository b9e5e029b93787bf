"""The one DataModule."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from lightning import LightningDataModule
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor
from torch.utils.data import DataLoader

from crayfish_mm.common.images import Pixels
from crayfish_mm.data.examples import AugmentedImages, PlainImages
from crayfish_mm.data.records import Dataset
from crayfish_mm.data.transforms.labels import TrainingTargets
from crayfish_mm.detection.resize import GREY, STRIDE, batches_by_shape
from crayfish_mm.models.detectors.base import Detector
from crayfish_mm.training.cuda_graph import CAPTURE_LOCK
from crayfish_mm.training.hardware import loader_workers
from crayfish_mm.training.scaling import epoch_of
from crayfish_mm.training.settings import Settings

_VAL_BATCH = 8
_MIN_SIDE = 2 * STRIDE
_UPRIGHT_SHARES: dict[bool | str, float] = {True: 1.0, "mostly": 0.75}


@dataclass
class Batch:
    """`images` are (batch, 3, height, width) uint8, channels-last. Training has `labels`, and validation `indices`.

    Labels stay arrays on the host: they leave a worker cheaply, and reach the device joined, in one copy.
    """

    images: Tensor
    labels: Sequence[TrainingTargets] = ()
    indices: Sequence[int] = ()

    def samples(self) -> list[DetDataSample]:
        return [
            DetDataSample(
                metainfo={"img_shape": labels.frame[::-1] if labels.frame else tuple(self.images.shape[2:])},
                gt_instances=InstanceData(
                    bboxes=torch.from_numpy(labels.boxes),
                    labels=torch.from_numpy(labels.class_ids),
                    mask_windows=labels.mask_windows,
                    mask_crops=labels.mask_crops,
                ),
            )
            for labels in self.labels
        ]

    def pin_memory(self) -> "Batch":
        """The loader calls this in a thread of its own, which must wait while a CUDA graph is being captured."""
        with CAPTURE_LOCK:
            return Batch(self.images.pin_memory(), self.labels, self.indices)


def stack_images(images: Sequence[Pixels]) -> Tensor:
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)


class EpochBatches:
    """One process's share of every batch of the current epoch. The last batch is filled up from the first.

    The batches are the same on any number of processes, and after a resume. An epoch holds each image `repeat` times.
    """

    def __init__(
        self, count: int, batch_size: int, seed: int, epoch: Callable[[], int], share: slice, repeat: int = 1
    ) -> None:
        self.count, self.batch_size, self.seed, self.epoch, self.share = count, batch_size, seed, epoch, share
        self.repeat = repeat

    def __len__(self) -> int:
        return -(-self.count * self.repeat // self.batch_size)

    def __iter__(self) -> Iterator[list[tuple[int, int, int]]]:
        epoch = self.epoch()
        shuffled = np.random.default_rng([self.seed, epoch]).permutation(self.count * self.repeat) % self.count
        order = np.resize(shuffled, len(self) * self.batch_size)
        keys = [(epoch, position, index) for position, index in enumerate(order.tolist())]
        for start in range(0, len(keys), self.batch_size):
            yield keys[start : start + self.batch_size][self.share]


class CrayfishData(LightningDataModule):
    def __init__(self, dataset: Dataset, settings: Settings, detector: Detector) -> None:
        super().__init__()
        self.settings, data = settings, settings.data
        self.first_epoch = 0  # On a resume, workers start loading before Lightning has restored its own count.
        records = epoch_of(dataset.subset("train"), settings)
        if not data.train_on_empty:
            records = [record for record in records if any(not each.crowd for each in record.instances)] or records
        train = PlainImages(records, data.img_size, detector.resize)
        self.val = PlainImages(dataset.subset("val"), data.img_size, detector.resize)
        self.train = AugmentedImages(
            train,
            dataset.classes,
            data.augment,
            detector.has_masks,
            settings.seed,
            settings.epochs,
            detector.mask_stride,
            data.mirror_pairs,
            data.variants,
            None if data.crop_size == "auto" else data.crop_size,
            _UPRIGHT_SHARES.get(data.upright, 0.0),
        )

    def batches(self, share: slice = slice(None)) -> EpochBatches:
        def epoch() -> int:
            return max(self.trainer.current_epoch if self.trainer else 0, self.first_epoch)

        data = self.settings.data
        return EpochBatches(len(self.train), int(data.batch_size), self.settings.seed, epoch, share, data.repeat)

    def train_dataloader(self) -> DataLoader:
        trainer: Any = self.trainer
        batches = self.batches(slice(trainer.global_rank, None, trainer.world_size))
        return _loader(self.train, batches, _collate_train, self._workers(), trainer.strategy.root_device)

    def val_dataloader(self) -> DataLoader:
        trainer: Any = self.trainer
        batches = batches_by_shape(self.val.plans, 1 if self.settings.data.crop_size else _VAL_BATCH)
        # Lightning would skip an idle process while the others wait for it. The repeats are dropped later.
        own = batches[trainer.global_rank :: trainer.world_size] or batches[-1:]
        return _loader(self.val, own, _collate_plain, min(self._workers(), 2), trainer.strategy.root_device)

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return Batch(batch.images.to(device, non_blocking=True), batch.labels, batch.indices)

    def _workers(self) -> int:
        trainer: Any = self.trainer
        if self.settings.data.workers is not None:
            return self.settings.data.workers
        return loader_workers(trainer.strategy.root_device.type, self.settings.devices)


def _loader(images: Any, batches: Any, collate: Callable[..., Batch], workers: int, device: torch.device) -> DataLoader:
    return DataLoader(
        images,
        batch_sampler=batches,
        collate_fn=collate,
        num_workers=workers,
        persistent_workers=workers > 0,
        # Python's default, a fork server, would run the user's script again in each worker.
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        pin_memory=device.type == "cuda",
        worker_init_fn=_one_thread,
        generator=torch.Generator(),  # so that starting a loader draws nothing from the model's generator
    )


def _one_thread(worker: int) -> None:
    cv2.setNumThreads(0)


def _collate_train(items: Sequence[tuple[Pixels, TrainingTargets]]) -> Batch:
    images, labels = [pixels for pixels, _ in items], [labels for _, labels in items]
    if any(each.frame for each in labels):  # They are padded as far as the largest of them needs.
        height, width = (max(-(-each.shape[axis] // STRIDE) * STRIDE for each in images) for axis in (0, 1))
        margins = [(0, max(height, _MIN_SIDE) - len(each), 0, max(width, _MIN_SIDE) - each.shape[1]) for each in images]
        images = [
            np.asarray(cv2.copyMakeBorder(each, *margin, cv2.BORDER_CONSTANT, value=GREY))
            for each, margin in zip(images, margins, strict=True)
        ]
    return Batch(stack_images(images), labels=labels)


def _collate_plain(items: Sequence[tuple[int, Pixels]]) -> Batch:
    return Batch(stack_images([pixels for _, pixels in items]), indices=[index for index, _ in items])
