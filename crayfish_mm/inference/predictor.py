"""The Python interface to a trained model."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from PIL import Image

from crayfish_mm.animals.scale import checked_scale
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import ImageSource, Photo, Pixels, from_pil, open_image
from crayfish_mm.common.notices import progress_bar
from crayfish_mm.common.prefetch import prefetch
from crayfish_mm.detection.postprocess import Outputs, check_finite
from crayfish_mm.detection.resize import ResizePlan, batches_by_shape
from crayfish_mm.inference.inputs import expand_source
from crayfish_mm.inference.interpret import interpret
from crayfish_mm.inference.results import Result
from crayfish_mm.inference.second_look import with_second_look
from crayfish_mm.inference.views import SeveralViews
from crayfish_mm.runtime.backends import open_export
from crayfish_mm.runtime.backends.base import ExportedNetwork, is_export
from crayfish_mm.runtime.frames import VideoFrame

if TYPE_CHECKING:
    from crayfish_mm.inference.torch_backend import TorchBackend
    from crayfish_mm.training.checkpoints import Checkpoint

ImageLike = str | os.PathLike[str] | Image.Image | Pixels | Photo

_Loaded = tuple[Photo, Path | Photo]
"""A decoded image, and what its result keeps of it for `Result.plot`."""

_MOST_AT_ONCE = 16
_MOST_THREADS = 1024


class Predictor:
    """`Predictor("best.ckpt")("photo.jpg")` gives a `Result`.

    Args:
        path: "starter", a checkpoint, or an export (.onnx or .xml), which needs no torch.
        conf: The lowest score to report. By default, the threshold that was chosen on the validation images.
        max_det: The most instances to report per image; by default, all. Animals are still judged on all of them.
        device: auto, cpu, cuda or cuda:N.
        precision: auto (bfloat16 where the hardware has it), bf16 or float32.
        mm_per_pixel: The pictures' scale, which gives the animals' lengths in millimetres.
        threads: How many CPU threads to use; by default, all. OpenCV and torch keep the number for the whole process.
    """

    def __init__(
        self,
        path: "str | os.PathLike[str] | Checkpoint",
        conf: float | None = None,
        max_det: int | None = None,
        device: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        mm_per_pixel: float | None = None,
    ) -> None:
        _check_conf(conf)
        if max_det is not None and max_det < 1:
            raise CrayfishError(f"max_det must be 1 or more, not {max_det}")
        if threads is not None and not 1 <= threads <= _MOST_THREADS:
            raise CrayfishError(f"threads must be from 1 to {_MOST_THREADS}, not {threads}")
        if precision not in ("auto", "bf16", "float32"):
            raise CrayfishError(f"unknown precision {precision!r}; use auto, bf16 or float32")
        if threads:
            cv2.setNumThreads(threads)
        self.network = _open(Path(path) if isinstance(path, str | os.PathLike) else path, device, precision, threads)
        self.card, self.max_det = self.network.card, max_det
        self.conf = self.card.threshold if conf is None else conf
        self.mm_per_pixel = self.checked_scale(mm_per_pixel)

    def __call__(self, image: ImageLike, conf: float | None = None, mm_per_pixel: float | None = None) -> Result:
        """Takes a path, a PIL image or a (height, width, 3) uint8 RGB array. The settings are for this call only."""
        return self._predict([self._load(image)], conf, mm_per_pixel)[0]

    def batch(self, images: Sequence[ImageLike], conf: float | None = None) -> list[Result]:
        """A result for each image. Those of one shape go through the network together, which is quicker on a GPU."""
        return self._predict([self._load(image) for image in images], conf, None)

    def predict(
        self, source: ImageLike | Iterable[ImageLike], conf: float | None = None, mm_per_pixel: float | None = None
    ) -> Iterator[Result]:
        """Yield a result for each image of a folder, each frame of a video, or each item of a list of any of these.

        The next images are decoded while the network runs, and only a few are held in memory at a time.
        """
        _check_conf(conf)
        items, count = expand_source(source)

        def load(item: Any) -> tuple[_Loaded, dict[str, Any]]:
            if isinstance(item, VideoFrame):
                return self._load(item.pixels), {"frame": item.number, "time": item.time}
            return self._load(item), {}

        def results() -> Iterator[Result]:
            for future in progress_bar(prefetch(load, items), total=count, unit="image"):
                loaded, when = future.result()
                yield replace(self._predict([loaded], conf, mm_per_pixel)[0], **when)

        return results()

    def _predict(self, images: Sequence[_Loaded], conf: float | None, mm_per_pixel: float | None) -> list[Result]:
        _check_conf(conf)
        scale = self.checked_scale(mm_per_pixel) or self.mm_per_pixel
        plans = [self.plan(photo.width, photo.height) for photo, _ in images]
        results = {}
        for group in batches_by_shape(plans, _MOST_AT_ONCE):
            inputs = [plans[index].pad(plans[index].resize(images[index][0].pixels)) for index in group]
            answers = self.network.batch(inputs) if len(inputs) > 1 else [self.network(inputs[0])]
            for index, pixels, outputs in zip(group, inputs, answers, strict=True):
                result = self.result(self.confirmed(outputs, plans[index], pixels), plans[index], pixels, conf)
                results[index] = replace(result, mm_per_pixel=scale, source=images[index][1])
        return [results[index] for index in range(len(images))]

    def confirmed(self, outputs: Outputs, plan: ResizePlan, pixels: Pixels) -> Outputs:
        """The network's `outputs` for its input `pixels`, checked, and after any second look at weak gonads."""
        check_finite(outputs)
        return with_second_look(outputs, self.network, pixels, plan, self.card)

    def result(
        self, outputs: Outputs, plan: ResizePlan, pixels: Pixels | None = None, conf: float | None = None
    ) -> Result:
        """What the `confirmed` outputs come to. `pixels` are the network's input."""
        return interpret(outputs, plan, pixels, self.card, self.conf if conf is None else conf, self.max_det)

    def checked_scale(self, mm_per_pixel: float | None) -> float | None:
        """Refuse a scale that is no size, or that this model could not use."""
        if checked_scale(mm_per_pixel) and not self.card.has_masks:
            raise CrayfishError("millimetres per pixel need a model that outlines animals; this one finds boxes only")
        return mm_per_pixel

    def read(self, source: ImageSource) -> Photo:
        """Decode a file no larger than the network needs."""
        with open_image(source) as image:
            return from_pil(image, self.plan(*image.size).long_side_needed)

    def plan(self, width: int, height: int) -> ResizePlan:
        return ResizePlan.fit(width, height, self.card.img_size, self.card.resize)

    def _load(self, image: object) -> _Loaded:
        if isinstance(image, str | os.PathLike):
            return self.read(Path(image)), Path(image)
        if isinstance(image, Image.Image):
            image = from_pil(image)
        if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size:
            image = Photo(image, image.shape[1], image.shape[0])
        if isinstance(image, Photo):
            return image, image
        found = (
            f"a {image.dtype} array of shape {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
        )
        raise CrayfishError(f"expected a path, a PIL image or a (height, width, 3) uint8 RGB array, not {found}")


def _check_conf(conf: float | None) -> None:
    if conf is not None and not 0 <= conf <= 1:
        raise CrayfishError(f"conf must be from 0 to 1, not {conf}")


def _open(
    model: "Path | Checkpoint", device: str, precision: str, threads: int | None
) -> "ExportedNetwork | TorchBackend | SeveralViews":
    if isinstance(model, Path) and is_export(model):
        if device not in ("auto", "cpu"):
            raise CrayfishError(f"an export runs on the CPU, not on {device!r}; for a GPU, use the checkpoint")
        return open_export(model, precision, threads)
    try:
        from crayfish_mm.inference.torch_backend import TorchBackend
        from crayfish_mm.training.checkpoints import Checkpoint
    except ModuleNotFoundError as error:
        raise CrayfishError(
            f"{model} is not an export (.onnx or .xml), and a checkpoint needs the full install: {error}"
        ) from error
    network = TorchBackend(Checkpoint.read(model) if isinstance(model, Path) else model, device, precision, threads)
    several = network.card.has_masks and network.card.config.get("views", {}).get("count", 1) > 1
    return SeveralViews(network) if several else network
