"""The Python interface to a trained model."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from crayfish_mm.errors import CrayfishError
from crayfish_mm.runtime.images import ImageSource, Photo, Pixels, from_pil, open_image
from crayfish_mm.runtime.postprocess import Outputs, postprocess
from crayfish_mm.runtime.preprocess import Frame, batches_by_shape
from crayfish_mm.runtime.results import Result
from crayfish_mm.runtime.sexing import sex_animals

if TYPE_CHECKING:
    from crayfish_mm.training.checkpoints import Checkpoint

ImageLike = str | os.PathLike[str] | Image.Image | Pixels | Photo

_MAX_EVIDENCE = 300
_MOST_AT_ONCE = 16


class Predictor:
    """`Predictor("best.ckpt")("photo.jpg")` gives a `Result`.

    Args:
        conf: The lowest score to report. By default, the threshold that was chosen on the validation images.
        max_det: The most instances to report per image.
        device: auto, cpu, cuda or cuda:N.
        precision: auto (bfloat16 where the hardware has it), bf16 or float32.
    """

    def __init__(
        self,
        path: "str | os.PathLike[str] | Checkpoint",
        conf: float | None = None,
        max_det: int = 300,
        device: str = "auto",
        precision: str = "auto",
    ) -> None:
        if conf is not None and not 0 <= conf <= 1:
            raise CrayfishError(f"conf must be from 0 to 1, not {conf}")
        if max_det < 1:
            raise CrayfishError(f"max_det must be 1 or more, not {max_det}")
        from crayfish_mm.inference.torch_backend import TorchBackend
        from crayfish_mm.training.checkpoints import Checkpoint

        checkpoint = path if isinstance(path, Checkpoint) else Checkpoint.read(Path(path))
        self.network = TorchBackend(checkpoint, device, precision)
        self.card, self.max_det = checkpoint.card, max_det
        self.conf = self.card.threshold if conf is None else conf

    def __call__(self, image: ImageLike) -> Result:
        """Takes a path, a PIL image or a (height, width, 3) uint8 RGB array."""
        photo = self._photo(image)
        frame = self._frame(photo.width, photo.height)
        return self._result(self.network(frame.pad(frame.resize(photo.pixels))), frame)

    def batch(self, images: Sequence[ImageLike]) -> list[Result]:
        """A result for each image. Those of one shape go through the network together, which is quicker on a GPU."""
        photos = [self._photo(image) for image in images]
        frames = [self._frame(photo.width, photo.height) for photo in photos]
        results = {}
        for group in batches_by_shape(frames, _MOST_AT_ONCE):
            inputs = [frames[index].pad(frames[index].resize(photos[index].pixels)) for index in group]
            for index, outputs in zip(group, self.network.batch(inputs), strict=True):
                results[index] = self._result(outputs, frames[index])
        return [results[index] for index in range(len(photos))]

    def _result(self, outputs: Outputs, frame: Frame) -> Result:
        classes, nms_iou = self.card.classes, self.card.nms_iou
        result = postprocess(outputs, frame, classes, self.conf, self.max_det, nms_iou)
        if rule := self.card.sex_rule:
            # `conf` and `max_det` choose what is shown; they must not hide evidence against a sex.
            evidence = postprocess(outputs, frame, classes, rule.lowest_score, _MAX_EVIDENCE, nms_iou)
            return replace(result, animals=sex_animals(evidence.boxes, evidence.scores, evidence.labels, rule))
        return result

    def read(self, source: ImageSource) -> Photo:
        """Decode a file no larger than the network needs."""
        with open_image(source) as image:
            return from_pil(image, self._frame(*image.size).long_side_needed)

    def _frame(self, width: int, height: int) -> Frame:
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
