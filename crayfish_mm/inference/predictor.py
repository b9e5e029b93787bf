"""The Python interface to a trained model."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from crayfish_mm.animals.markers import DETAIL
from crayfish_mm.animals.measurer import Measurer
from crayfish_mm.animals.scale import Scale
from crayfish_mm.animals.sexing import SexRule
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import ImageSource, Photo, Pixels, from_pil, open_image
from crayfish_mm.common.notices import progress_bar
from crayfish_mm.common.prefetch import prefetch
from crayfish_mm.detection.postprocess import Outputs, check_finite
from crayfish_mm.detection.resize import ResizePlan, batches_by_shape
from crayfish_mm.detection.tiles import tiled_outputs
from crayfish_mm.inference.inputs import expand_source
from crayfish_mm.inference.interpret import interpret
from crayfish_mm.inference.results import Result
from crayfish_mm.inference.second_look import with_second_look
from crayfish_mm.inference.views import SeveralViews
from crayfish_mm.inference.zoom import Look, SteadyZoom, ZoomSearch, zoomed_plan
from crayfish_mm.runtime.backends import open_export
from crayfish_mm.runtime.backends.base import ExportedNetwork, is_export
from crayfish_mm.runtime.frames import VideoFrame

if TYPE_CHECKING:
    from crayfish_mm.inference.torch_backend import TorchBackend
    from crayfish_mm.training.checkpoints import Checkpoint

ImageLike = str | os.PathLike[str] | Image.Image | Pixels | Photo

_MOST_AT_ONCE = 16
_MOST_THREADS = 1024


class Loaded(NamedTuple):
    """A decoded image, what its result keeps of it for `Result.plot`, and its scale."""

    photo: Photo
    source: Path | Photo
    scale: Scale | None


class NetworkPass(NamedTuple):
    """The network's outputs for one picture, how the picture lay in the input, that input, and its zoom."""

    outputs: Outputs
    plan: ResizePlan
    pixels: Pixels
    zoom: float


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
        zoom: How many times `img_size` the pictures are enlarged to. By default it is found for each picture, so that
            its animals have the size that the model learnt.
        sex_model: A second model, which finds gonads. Its answers join this one's measurements.
        measuring: `marker_mm`, `marker_photo`, `ruler`, `scale_sheet`, `scale_column`, `anatomy`, `estimate` and
            `grades`, as the options of `crayfish predict` with those names.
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
        zoom: float | None = None,
        sex_model: "str | os.PathLike[str] | None" = None,
        **measuring: Any,
    ) -> None:
        _check_conf(conf)
        if zoom is not None and not 0.1 <= zoom <= 64:
            raise CrayfishError(f"zoom must be from 0.1 to 64, not {zoom}")
        if max_det is not None and max_det < 1:
            raise CrayfishError(f"max_det must be 1 or more, not {max_det}")
        if threads is not None and not 1 <= threads <= _MOST_THREADS:
            raise CrayfishError(f"threads must be from 1 to {_MOST_THREADS}, not {threads}")
        if precision not in ("auto", "bf16", "float32"):
            raise CrayfishError(f"unknown precision {precision!r}; use auto, bf16 or float32")
        if threads:
            cv2.setNumThreads(threads)
        self.network = _open(Path(path) if isinstance(path, str | os.PathLike) else path, device, precision, threads)
        self.card, self.max_det, self.zoom = self.network.card, max_det, zoom
        self.conf = self.card.threshold if conf is None else conf
        self.sex_rule = SexRule.for_card(self.card)
        self._sexer = Predictor(sex_model, None, None, device, precision, threads) if sex_model else None
        if self._sexer:
            if not (self._sexer.sex_rule and self.card.has_masks):
                raise CrayfishError("--sex-model must find animals and gonads, and MODEL must outline the animals")
            self.sex_rule = self._sexer.sex_rule
        self.measurer = Measurer(
            self.card.classes, self.card.has_masks, bool(self.sex_rule), mm_per_pixel=mm_per_pixel, **measuring
        )

    def __call__(
        self,
        image: ImageLike | Loaded,
        conf: float | None = None,
        mm_per_pixel: float | None = None,
        camera: SteadyZoom | None = None,
    ) -> Result:
        """Takes a path, a PIL image or a (height, width, 3) uint8 RGB array. The settings are for this call only.

        Give the frames of one camera the same `camera`, and their zoom is found once.
        """
        return self._predict([self.load(image)], conf, mm_per_pixel, camera)[0]

    def batch(self, images: Sequence[ImageLike], conf: float | None = None) -> list[Result]:
        """A result for each image. Those of one shape go through the network together, which is quicker on a GPU."""
        return self._predict([self.load(image) for image in images], conf, None)

    def predict(
        self, source: ImageLike | Iterable[ImageLike], conf: float | None = None, mm_per_pixel: float | None = None
    ) -> Iterator[Result]:
        """Yield a result for each image of a folder, each frame of a video, or each item of a list of any of these.

        The next images are decoded while the network runs, and only a few are held in memory at a time.
        """
        _check_conf(conf)
        items, count = expand_source(source)

        def load(item: Any) -> tuple[Loaded, dict[str, Any]]:
            if isinstance(item, VideoFrame):
                return self.load(item.pixels), {"frame": item.number, "time": item.time}
            return self.load(item), {}

        def results() -> Iterator[Result]:
            camera = None
            for future in progress_bar(prefetch(load, items), total=count, unit="image"):
                loaded, when = future.result()
                camera = (camera if when["frame"] and camera else SteadyZoom()) if when else None
                yield replace(self._predict([loaded], conf, mm_per_pixel, camera)[0], **when)

        return results()

    def _predict(
        self,
        images: Sequence[Loaded],
        conf: float | None,
        mm_per_pixel: float | None,
        camera: SteadyZoom | None = None,
    ) -> list[Result]:
        _check_conf(conf)
        scale = self.measurer.uniform(mm_per_pixel)
        results = []
        for each, image in zip(self.passes([image.photo for image in images], camera), images, strict=True):
            result = replace(
                self.result(*each[:3], conf), scale=scale or image.scale, source=image.source, zoom=each.zoom
            )
            if self._sexer:
                photo = image.photo.at_least(self._sexer.plan(result.width, result.height).long_side_needed)
                result = replace(result, sexed=self._sexer(photo, camera=camera and camera.second).animals)
            results.append(result)
        return results

    def passes(self, photos: Sequence[Photo], camera: SteadyZoom | None = None) -> list[NetworkPass]:
        """Run the network on each photograph, at the zoom that suits it."""
        zoom = self.zoom or (camera.zoom if camera else 1)
        passes = self._at_zoom(photos, zoom)
        for index, (photo, first) in enumerate(zip(photos, passes, strict=True) if not self.zoom else ()):
            look = Look.of([first[:2]], self.card)
            if camera.should_search(look) if camera else not look.suits:
                single = self.network.single if isinstance(self.network, SeveralViews) else None
                search = ZoomSearch(photo, partial(self._run, single), single.card if single else self.card)
                if (better := search.best(look if zoom == 1 and not single else None) or zoom) != zoom:
                    (passes[index],) = self._at_zoom([search.photo], better)
                    if camera:
                        camera.change_to(better)
        return [each._replace(outputs=self.confirmed(*each[:3])) for each in passes]

    def _at_zoom(self, photos: Sequence[Photo], zoom: float) -> list[NetworkPass]:
        plans = [zoomed_plan(photo.width, photo.height, self.card, zoom) for photo in photos]
        inputs = [
            plan.pad(plan.resize((photo if zoom == 1 else photo.at_least(plan.long_side_needed)).pixels))
            for photo, plan in zip(photos, plans, strict=True)
        ]
        answers: dict[int, Outputs] = {}
        for group in batches_by_shape(plans, _MOST_AT_ONCE):
            together = len(group) > 1 and max(inputs[group[0]].shape) == self.card.crop_size
            chosen = [inputs[index] for index in group]
            outputs = self.network.batch(chosen) if together else [self._run(None, each) for each in chosen]
            answers |= zip(group, outputs, strict=True)
            for each in outputs:
                check_finite(each)
        return [NetworkPass(answers[index], plans[index], inputs[index], zoom) for index in range(len(photos))]

    def _run(self, network: Any, pixels: Pixels) -> Outputs:
        """Run `network`, or else the predictor's own, on an input of any size."""
        network = network or self.network
        return network(pixels) if isinstance(network, SeveralViews) else tiled_outputs(network, network.card, pixels)

    def confirmed(self, outputs: Outputs, plan: ResizePlan, pixels: Pixels) -> Outputs:
        """The network's `outputs` for its input `pixels`, after any second look at weak gonads."""
        return with_second_look(outputs, partial(self._run, None), pixels, plan, self.card)

    def result(
        self, outputs: Outputs, plan: ResizePlan, pixels: Pixels | None = None, conf: float | None = None
    ) -> Result:
        """What the `confirmed` outputs come to. `pixels` are the network's input."""
        found = interpret(outputs, plan, pixels, self.card, self.conf if conf is None else conf, self.max_det)
        return replace(found, measurer=self.measurer)

    def read(self, source: ImageSource) -> Photo:
        """Decode a file no larger than the network and the markers need. Decoding it twice would cost more."""
        with open_image(source) as image:
            long_side = max(self.plan(*image.size).long_side_needed, DETAIL * self.measurer.reads_pixels)
            return replace(from_pil(image, long_side), source=source)

    def plan(self, width: int, height: int) -> ResizePlan:
        """How a picture is resized for the first look at it."""
        return zoomed_plan(width, height, self.card, self.zoom or 1)

    def load(self, image: object, for_overlay: bool = False) -> Loaded:
        """Decode an image and find its scale, which other threads can do while the network runs.

        With `for_overlay`, the result keeps the pixels that the markers were found in, so they are not decoded twice.
        """
        if isinstance(image, Loaded):
            return image
        if isinstance(image, str | os.PathLike):
            photo = self.read(Path(image))
            kept = photo if for_overlay and self.measurer.reads_pixels else Path(image)
            return Loaded(photo, kept, self.measurer.scale_of(photo))
        if isinstance(image, Image.Image):
            image = from_pil(image)
        if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size:
            image = Photo(image, image.shape[1], image.shape[0])
        if isinstance(image, Photo):
            return Loaded(image, image, self.measurer.scale_of(image))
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
        return open_export(model, precision, threads, device)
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
