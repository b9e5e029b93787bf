"""The Python interface to a trained model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from PIL import Image

from crayfish_mm.errors import CrayfishError
from crayfish_mm.runtime.exported import ExportedNetwork, is_export, open_export
from crayfish_mm.runtime.images import ImageSource, Photo, Pixels, from_pil, open_image
from crayfish_mm.runtime.interpret import interpret
from crayfish_mm.runtime.postprocess import Outputs
from crayfish_mm.runtime.preprocess import Frame, batches_by_shape
from crayfish_mm.runtime.results import Result

if TYPE_CHECKING:
    from crayfish_mm.inference.torch_backend import TorchBackend
    from crayfish_mm.training.checkpoints import Checkpoint

ImageLike = str | os.PathLike[str] | Image.Image | Pixels | Photo

_MOST_AT_ONCE = 16
_MOST_THREADS = 1024


class Predictor:
    """`Predictor("best.ckpt")("photo.jpg")` gives a `Result`.

    Args:
        path: A checkpoint, or an export (.onnx or .xml), which needs no torch.
        conf: The lowest score to report. By default, the threshold that was chosen on the validation images.
        max_det: The most instances to report per image; by default, all. Animals are still judged on all of them.
        device: auto, cpu, cuda or cuda:N.
        precision: auto (bfloat16 where the hardware has it), bf16 or float32.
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
    ) -> None:
        if conf is not None and not 0 <= conf <= 1:
            raise CrayfishError(f"conf must be from 0 to 1, not {conf}")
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

    def __call__(self, image: ImageLike) -> Result:
        """Takes a path, a PIL image or a (height, width, 3) uint8 RGB array."""
        photo = self._photo(image)
        frame = self.frame(photo.width, photo.height)
        pixels = frame.pad(frame.resize(photo.pixels))
        return self.result(self.network(pixels), frame, pixels)

    def batch(self, images: Sequence[ImageLike]) -> list[Result]:
        """A result for each image. Those of one shape go through the network together, which is quicker on a GPU."""
        photos = [self._photo(image) for image in images]
        frames = [self.frame(photo.width, photo.height) for photo in photos]
        results = {}
        for group in batches_by_shape(frames, _MOST_AT_ONCE):
            inputs = [frames[index].pad(frames[index].resize(photos[index].pixels)) for index in group]
            for index, pixels, outputs in zip(group, inputs, self.network.batch(inputs), strict=True):
                results[index] = self.result(outputs, frames[index], pixels)
        return [results[index] for index in range(len(photos))]

    def result(self, outputs: Outputs, frame: Frame, pixels: Pixels | None = None) -> Result:
        """What the network's `outputs` come to. `pixels` are its input."""
        return interpret(outputs, frame, pixels, self.card, self.conf, self.max_det)

    def read(self, source: ImageSource) -> Photo:
        """Decode a file no larger than the network needs."""
        with open_image(source) as image:
            return from_pil(image, self.frame(*image.size).long_side_needed)

    def frame(self, width: int, height: int) -> Frame:
        return Frame.fit(width, height, self.card.img_size, self.card.resize)

    def _photo(self, image: object) -> Photo:
        if isinstance(image, Photo):
            return image
        if isinstance(image, str | os.PathLike):
            return self.read(Path(image))
        if isinstance(image, Image.Image):
            return from_pil(image)
        if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size:
            return Photo(image, image.shape[1], image.shape[0])
        found = (
            f"a {image.dtype} array of shape {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
        )
        raise CrayfishError(f"expected a path, a PIL image or a (height, width, 3) uint8 RGB array, not {found}")


def _open(
    model: "Path | Checkpoint", device: str, precision: str, threads: int | None
) -> "ExportedNetwork | TorchBackend":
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
    return TorchBackend(Checkpoint.read(model) if isinstance(model, Path) else model, device, precision, threads)
