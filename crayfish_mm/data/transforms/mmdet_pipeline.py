"""A training pipeline of MMDetection, run as one of our transforms."""

import inspect
import io
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import numpy as np

from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.data.transforms.mmdet_steps import STEPS, Picture, resize_factors
from crayfish_mm.data.transforms.scene import Layer, Scene, shift
from crayfish_mm.detection.resize import ResizePlan
from crayfish_mm.registry import TRANSFORMS, Spec

Step = Callable[[Picture], None]

# These change pixel values and move nothing, so MMDetection's own code runs them.
_COLOUR_STEPS = {
    "PhotoMetricDistortion", "YOLOXHSVRandomAug", "RandomGrayscale", "Color", "Brightness", "Contrast", "Sharpness",
    "Solarize", "SolarizeAdd", "Posterize", "Equalize", "AutoContrast", "Invert",
}  # fmt: skip
# Padding is always grey, boxes always follow the visible outline, and there is no cache of images to size.
_DECIDED_HERE = {
    "backend", "interpolation", "resize_type", "pad_val", "border_val", "mean", "to_rgb", "seg_ignore_label",
    "clip_object_border", "bbox_clip_border", "recompute_bbox", "max_cached_images", "random_pop", "max_iters",
    "keep_empty", "by_box", "by_mask", "min_gt_mask_area",
}  # fmt: skip


@TRANSFORMS.register_module()
class MMDetPipeline:
    """Runs `steps`, and `last_steps` instead from the share `last_from` of the run.

    Args:
        test_resize: The `scale` and `keep_ratio` of the config's resize for a prediction. That size stands for our
            `img_size`, so another `img_size` scales every length in the steps alike.
    """

    def __init__(
        self,
        steps: Sequence[Spec],
        test_resize: Spec | None = None,
        last_steps: Sequence[Spec] = (),
        last_from: float = 1.0,
    ) -> None:
        self.steps, self.last_steps = _built(steps), _built(last_steps)
        self.test_resize, self.last_from = test_resize, last_from

    def __call__(self, scene: Scene) -> None:
        picture = Picture.of(scene, first := scene.layers[0])
        to_input = first.plan.scale / resize_factors(picture.size, **self.test_resize) if self.test_resize else None
        is_last = self.last_from < 1 and scene.epoch >= max(round(self.last_from * scene.epochs), self.last_from > 0)
        _run(self.last_steps if is_last else self.steps, picture)
        picture.zoom(scene.size / picture.size.max() if to_input is None else to_input)
        scene.layers = picture.layers
        scene.frame = max(round(picture.size[0]), 1), max(round(picture.size[1]), 1)


def _run(steps: Sequence[Step], picture: Picture) -> None:
    for step in steps:
        step(picture)


def _built(specs: Sequence[Spec]) -> list[Step]:
    return [_step(spec["type"], {key: value for key, value in spec.items() if key != "type"}) for spec in specs]


def _step(name: str, arguments: dict[str, Any]) -> Step:
    if name == "RandomChoice":
        return partial(_choose, [_built(choice) for choice in arguments["transforms"]], arguments.get("prob"))
    if name == "RandomApply":
        prob = arguments.get("prob", 0.5)
        return partial(_choose, [_built(arguments["transforms"]), []], [prob, 1 - prob])
    if name in _COLOUR_STEPS:
        with redirect_stdout(io.StringIO()):  # It prints advice on packages that other data sets need.
            from mmdet.datasets import transforms
        from mmcv import transforms as common

        return partial(_recolour, (getattr(transforms, name, None) or getattr(common, name))(**arguments))
    if name not in STEPS:
        raise CrayfishError(
            f"the pipeline step {name} is not supported. Remove it, or list our own transforms in data.augment, which "
            f"then replaces the pipeline. {suggest(name, [*STEPS, *_COLOUR_STEPS, 'RandomChoice', 'RandomApply'])}"
        )
    known = list(inspect.signature(STEPS[name]).parameters)[1:]
    for key in arguments.keys() - {*known, *_DECIDED_HERE}:
        raise CrayfishError(f"the pipeline step {name}: unknown or unsupported key {key!r}. {suggest(key, known)}")
    step = partial(STEPS[name], **{key: value for key, value in arguments.items() if key in known})
    try:
        step(_blank_picture())
    except Exception as error:  # A wrong value would otherwise fail later, inside a loader's process.
        raise CrayfishError(f"the pipeline step {name} cannot run with {arguments}: {error!r}") from error
    return step


def _blank_picture() -> Picture:
    def layer() -> Layer:
        return Layer(np.zeros((1, 1, 3), np.uint8), ResizePlan(640, 640, 1, 1), [], shift(0, 0))

    return Picture.of(Scene(1, [], np.random.default_rng(0), 0, 1, layer), layer())


def _choose(choices: Sequence[Sequence[Step]], probs: Sequence[float] | None, picture: Picture) -> None:
    _run(choices[picture.scene.rng.choice(len(choices), p=probs)], picture)


def _recolour(transform: Callable[[dict[str, Any]], dict[str, Any]], picture: Picture) -> None:
    """MMDetection's transforms take BGR and draw from numpy's global generator. Every layer gets the same draws."""
    seed, before = picture.scene.rng.integers(2**32), np.random.get_state()  # noqa: NPY002
    for layer in picture.layers:
        np.random.seed(seed)  # noqa: NPY002
        changed = transform({"img": layer.pixels[..., ::-1].copy()})["img"]
        changed = np.broadcast_to(np.atleast_3d(changed), layer.pixels.shape)  # A grey image may have one channel.
        layer.pixels = np.ascontiguousarray(changed[..., ::-1].clip(0, 255), np.uint8)
    np.random.set_state(before)  # noqa: NPY002
