"""The steps of MMDetection's pipelines, with its names and arguments.

They edit matrices, as our own transforms do, so masks follow every step, also where MMDetection moves only boxes.
Lengths are in the config's pixels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crayfish_mm.data.transforms.scene import Layer, Matrix, Scene, shift, turn
from crayfish_mm.detection.boxes import box_areas, box_intersections

Size = tuple[float, float]
"""Width and height."""
Range = tuple[float, float]
"""The lowest and the highest value."""

_TRIES = 50


@dataclass
class Picture:
    """What a pipeline's step sees: the part of the `layers` from the origin to `size`."""

    scene: Scene
    layers: list[Layer]
    size: NDArray[np.float64]

    @classmethod
    def of(cls, scene: Scene, layer: Layer) -> "Picture":
        """An image as it is loaded, at its original size."""
        layer.matrix = np.diag([*np.reciprocal(layer.plan.scale), 1])
        return cls(scene, [layer], np.array([layer.plan.width, layer.plan.height], np.float64))

    def another(self) -> "Picture":
        return Picture.of(self.scene, self.scene.another())

    def move(self, matrix: Matrix, size: Any = None) -> None:
        for layer in self.layers:
            layer.matrix = matrix @ layer.matrix
        self.size = self.size if size is None else np.array(size, np.float64)

    def zoom(self, factors: Any) -> None:
        factors = np.broadcast_to(factors, 2)
        self.move(np.diag([*factors, 1.0]), self.size * factors)

    def boxes(self, layer: Layer | None = None) -> NDArray[np.float64]:
        """x1, y1, x2, y2 of the objects of one layer or of all, cut off at the picture's edges."""
        found: list[NDArray[np.float64]] = [np.zeros((0, 4))]
        for each in [layer] if layer else self.layers:
            linear, offset = each.label_map(each.matrix)
            boxes = np.array([instance.box for instance in each.instances]).reshape(-1, 4)
            corners = boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] @ linear + offset
            found.append(np.hstack([corners.min(1).clip(0, self.size), corners.max(1).clip(0, self.size)]))
        return np.concatenate(found)


def resize_factors(size: NDArray[np.float64], scale: Size | float, keep_ratio: bool) -> NDArray[np.float64]:
    """With `keep_ratio`, the long side fits the larger number of `scale`, and the short side fits the smaller."""
    wanted = np.broadcast_to(scale, 2)
    return np.full(2, (np.sort(wanted) / np.sort(size)).min()) if keep_ratio else wanted / size


def resize(picture: Picture, scale: Any = None, scale_factor: Any = None, keep_ratio: bool = False) -> None:
    picture.zoom(resize_factors(picture.size, scale, keep_ratio) if scale else scale_factor)


def random_resize(picture: Picture, scale: Any, ratio_range: Range = (1, 1), keep_ratio: bool = False) -> None:
    """`scale` is two sizes to draw between, or one size to multiply by a number from `ratio_range`."""
    rng, scale = picture.scene.rng, np.array(scale)
    drawn = rng.uniform(scale.min(0), scale.max(0)) if scale.ndim == 2 else scale * rng.uniform(*ratio_range)
    resize(picture, drawn.tolist(), keep_ratio=keep_ratio)


def random_choice_resize(picture: Picture, scales: Sequence[Any], keep_ratio: bool = False) -> None:
    resize(picture, scales[int(picture.scene.rng.integers(len(scales)))], keep_ratio=keep_ratio)


def batch_random_resize(picture: Picture, random_size_range: Range, size_divisor: int = 32, interval: int = 10) -> None:
    """MMDetection draws one size for `interval` batches. Here each image draws its own."""
    low, high = (round(side / size_divisor) for side in random_size_range)
    resize(picture, size_divisor * int(picture.scene.rng.integers(low, high + 1)), keep_ratio=True)


_MIRRORS = {"horizontal": (-1, 1), "vertical": (1, -1), "diagonal": (-1, -1)}


def random_flip(picture: Picture, prob: Any = None, direction: Any = "horizontal") -> None:
    """One `prob` for several directions is divided among them."""
    directions = [_MIRRORS[name] for name in ([direction] if isinstance(direction, str) else direction)]
    probs = prob if isinstance(prob, list | tuple) else [(prob or 0) / len(directions)] * len(directions)
    chosen = np.searchsorted(np.cumsum(probs), picture.scene.rng.random(), "right")
    if chosen < len(directions) and (picture.scene.may_mirror or np.prod(directions[chosen]) > 0):
        signs = np.array(directions[chosen])
        picture.move(shift(*(picture.size * (signs < 0))) @ np.diag([*signs, 1.0]))


def random_crop(
    picture: Picture, crop_size: Size, crop_type: str = "absolute", allow_negative_crop: bool = False
) -> None:
    rng, whole, wanted, boxes = picture.scene.rng, picture.size, np.array(crop_size), picture.boxes()
    sizes: dict[str, Callable[[], Any]] = {
        "absolute": lambda: np.minimum(wanted, whole),
        "absolute_range": lambda: rng.uniform(np.minimum(whole, wanted[0]), np.minimum(whole, wanted[1])),
        "relative": lambda: whole * wanted,
        "relative_range": lambda: whole * rng.uniform(wanted[::-1], 1),
    }
    for _ in range(_TRIES):
        size = sizes[crop_type]()
        corner = rng.uniform(0, whole - size)
        if allow_negative_crop or not len(boxes) or _overlaps(boxes, corner, size).any():
            break
    picture.move(shift(*-corner), size)


def min_iou_random_crop(
    picture: Picture, min_ious: Sequence[float] = (0.1, 0.3, 0.5, 0.7, 0.9), min_crop_size: float = 0.3
) -> None:
    """SSD's crop, which overlaps every box by an IoU that is drawn from `min_ious`, and holds the centre of one."""
    rng, boxes = picture.scene.rng, picture.boxes()
    areas, centres = box_areas(boxes), (boxes[:, 2:] + boxes[:, :2]) / 2
    while (least := rng.choice([1, *min_ious, 0])) != 1:
        for _ in range(_TRIES):
            size = picture.size * rng.uniform(min_crop_size, 1, 2)
            corner = rng.uniform(0, picture.size - size)
            shared = _overlaps(boxes, corner, size)
            holds_one = ((centres > corner) & (centres < corner + size)).all(1).any() or not len(boxes)
            if size.max() <= 2 * size.min() and holds_one and (shared >= least * (areas + size.prod() - shared)).all():
                picture.move(shift(*-corner), size)
                return


def _overlaps(boxes: NDArray[np.float64], corner: Any, size: Any) -> NDArray[np.float64]:
    """The area of each box that lies in a window."""
    return box_intersections(boxes, np.array([[*corner, *(corner + size)]]))[:, 0]


def expand(picture: Picture, ratio_range: Range = (1, 4), prob: float = 0.5) -> None:
    rng = picture.scene.rng
    if rng.random() < prob:
        size = picture.size * rng.uniform(*ratio_range)
        picture.move(shift(*rng.uniform(0, size - picture.size)), size)


def random_shift(picture: Picture, prob: float = 0.5, max_shift_px: int = 32, filter_thr_px: int = 1) -> None:
    if picture.scene.rng.random() < prob:
        picture.move(shift(*picture.scene.rng.uniform(-max_shift_px, max_shift_px, 2)))


def random_affine(
    picture: Picture,
    max_rotate_degree: float = 10.0,
    max_translate_ratio: float = 0.1,
    scaling_ratio_range: Range = (0.5, 1.5),
    max_shear_degree: float = 2.0,
    border: Size = (0, 0),
) -> None:
    """As in MMDetection, the picture turns and scales about its top-left corner."""
    rng, size = picture.scene.rng, picture.size + 2 * np.array(border)
    along_x, along_y = np.tan(np.radians(rng.uniform(-1, 1, 2) * max_shear_degree))
    matrix = shift(*rng.uniform(-1, 1, 2) * max_translate_ratio * size)
    turned = turn(rng.uniform(-1, 1) * max_rotate_degree) * rng.uniform(*scaling_ratio_range)
    matrix[:2, :2] = np.array([[1, along_x], [along_y, 1]]) @ turned
    picture.move(matrix, size)


def mosaic(
    picture: Picture, img_scale: Size = (640, 640), center_ratio_range: Range = (0.5, 1.5), prob: float = 1.0
) -> None:
    rng, scale = picture.scene.rng, np.array(img_scale, np.float64)
    if rng.random() >= prob:
        return
    centre = scale * rng.uniform(center_ratio_range[0], center_ratio_range[1], 2)
    tiles = [picture, *(picture.another() for _ in range(3))]
    for tile, before_centre in zip(tiles, ((1, 1), (0, 1), (1, 0), (0, 0)), strict=True):
        tile.zoom((scale / tile.size).min())
        tile.move(shift(*centre - tile.size * before_centre))
    picture.layers, picture.size = [layer for tile in tiles for layer in tile.layers], 2 * scale


def mix_up(
    picture: Picture,
    img_scale: Size = (640, 640),
    ratio_range: Range = (0.5, 1.5),
    flip_ratio: float = 0.5,
    prob: float = 1.0,
) -> None:
    """Lay another training image over the picture, at half opacity."""
    rng, scale = picture.scene.rng, np.array(img_scale, np.float64)
    if rng.random() >= prob:
        return
    other = picture.another()
    other.zoom((scale / other.size).min())
    other.size = scale
    other.zoom(rng.uniform(*ratio_range))
    random_flip(other, 1 - flip_ratio)
    picture.size = np.maximum(picture.size, scale)  # This is what the Pad before it would have done.
    other.move(shift(*-rng.uniform(0, (other.size - picture.size).clip(0))))
    for layer in other.layers:
        layer.opacity = np.full(layer.pixels.shape[:2], 128, np.uint8)
    picture.layers += other.layers


def filter_annotations(picture: Picture, min_gt_bbox_wh: Size = (1, 1)) -> None:
    for layer in picture.layers:
        boxes = picture.boxes(layer)
        large: Any = (boxes[:, 2:] - boxes[:, :2] > min_gt_bbox_wh).all(1)
        layer.instances = [instance for instance, kept in zip(layer.instances, large, strict=True) if kept]


STEPS: dict[str, Callable[..., None]] = {
    "Resize": resize,
    "FixScaleResize": resize,
    "RandomResize": random_resize,
    "RandomChoiceResize": random_choice_resize,
    "BatchSyncRandomResize": batch_random_resize,
    "RandomFlip": random_flip,
    "RandomCrop": random_crop,
    "MinIoURandomCrop": min_iou_random_crop,
    "Expand": expand,
    "RandomShift": random_shift,
    "RandomAffine": random_affine,
    "Mosaic": mosaic,
    "CachedMosaic": mosaic,
    "MixUp": mix_up,
    "CachedMixUp": mix_up,
    "FilterAnnotations": filter_annotations,
}
