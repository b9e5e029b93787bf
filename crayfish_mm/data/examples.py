"""Records as the network sees them."""

from collections.abc import Sequence

import numpy as np
from pycocotools import mask as coco_mask

from crayfish_mm.common.images import Pixels
from crayfish_mm.data.cache import resized_pixels
from crayfish_mm.data.records import Record
from crayfish_mm.data.transforms.colour import PixelTransform
from crayfish_mm.data.transforms.crops import random_crop
from crayfish_mm.data.transforms.labels import TrainingTargets, scene_labels
from crayfish_mm.data.transforms.scene import Layer, Scene, shift
from crayfish_mm.data.transforms.sides import Sides
from crayfish_mm.detection.masks import MASK_STRIDE
from crayfish_mm.detection.resize import GREY, Resize, ResizePlan
from crayfish_mm.detection.shapes import pieces_to_rle
from crayfish_mm.registry import TRANSFORMS, Spec, build


class PlainImages:
    """Images that are resized and padded exactly as for a prediction. An item is its index and its pixels."""

    def __init__(self, records: Sequence[Record], size: int, resize: Resize) -> None:
        self.records, self.size = records, size
        self.plans = [ResizePlan.fit(record.width, record.height, size, resize) for record in records]

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> tuple[int, Pixels]:
        plan = self.plans[index]
        return index, plan.pad(resized_pixels(self.records[index], plan))

    def window(self, index: int, side: int) -> Pixels:
        """The item's pixels or, if they are larger than `side`, a padded crop of them such as training takes."""
        if side >= self.size:
            return self[index][1]
        record, plan = self.records[index], self.plans[index]
        whole = Layer(resized_pixels(record, plan, mapped=True), plan, record.instances, shift(0, 0))
        crop = random_crop(whole, side, np.random.default_rng(index))
        return crop.plan.pad(crop.pixels)


class AugmentedImages:
    """Augmented training images with their targets.

    An item is asked for by (epoch, position in the epoch, record index), and is the same whoever makes it. With
    `variants`, each record is augmented in only that many ways, which come back again and again.

    Args:
        crop_size: The side of the canvas, if it is less than the images' long side.
        upright_share: The share of the items in which things keep their upright.
    """

    def __init__(
        self,
        images: PlainImages,
        classes: Sequence[str],
        augment: Sequence[Spec],
        masks: bool,
        seed: int,
        epochs: int,
        mask_stride: int = MASK_STRIDE,
        mirror_pairs: Sequence[Sequence[str]] = (),
        variants: int | None = None,
        crop_size: int | None = None,
        upright_share: float = 0.0,
    ) -> None:
        self.size, self.upright_share = min(crop_size or images.size, images.size), upright_share
        self.images, self.masks, self.seed, self.epochs = images, masks, seed, epochs
        self.mask_stride, self.variants = mask_stride, variants
        self.class_ids: dict[str | None, int] = {name: index for index, name in enumerate(classes)}
        self.sides = Sides.of(classes, mirror_pairs)
        self.mirrored_ids = self.class_ids | {a: self.class_ids[b] for a, b in self.sides.partners.items()}
        # A class with no outline at all would otherwise give masks of noise.
        self.filled = set(classes) - {
            each.label for record in images.records for each in record.instances if each.outlined
        }
        transforms = [build(TRANSFORMS, spec, classes=classes) for spec in augment]
        self.geometry = [each for each in transforms if not isinstance(each, PixelTransform)]
        self.colour = [each for each in transforms if isinstance(each, PixelTransform)]

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, key: tuple[int, int, int]) -> tuple[Pixels, TrainingTargets]:
        epoch, position, index = key
        rng = np.random.default_rng([self.seed, epoch, position, 1])
        if self.variants:
            epoch, rng = 0, np.random.default_rng([self.seed, index, int(rng.integers(self.variants)), 2])

        def another() -> Layer:
            return self._layer(int(rng.integers(len(self))), rng)

        scene = Scene(self.size, [self._layer(index, rng)], rng, epoch, self.epochs, another, not self.sides.unpaired)
        scene.upright = bool(self.upright_share) and rng.random() < self.upright_share
        for move in self.geometry:
            scene.apply(move)
        pixels = scene.render()
        for change in self.colour:
            if rng.random() < change.prob:
                pixels = change.apply(pixels, rng)
        return pixels, scene_labels(scene, self.class_ids, self.masks, self.mask_stride, self.filled, self.mirrored_ids)

    def _layer(self, index: int, rng: np.random.Generator) -> Layer:
        record, plan, size = self.images.records[index], self.images.plans[index], self.size
        pixels = resized_pixels(record, plan, mapped=size < self.images.size)
        if any(instance.crowd for instance in record.instances):
            # Greyed out, or the unlabelled objects in a crowd would be taught as background.
            pixels = pixels.copy()
            pixels[_covered(record, plan, crowd=True) & ~_covered(record, plan, crowd=False)] = GREY
        layer = Layer(pixels, plan, record.instances, shift(0, 0))
        if size < self.images.size:
            layer = random_crop(layer, size, rng)
        # Transforms turn and scale about the canvas's centre. A picture that none of them moves lies in the top-left
        # corner, as it does in a prediction: a network that has seen it in only one place may fail in any other.
        if self.geometry:
            layer.matrix = shift((size - layer.plan.resized_width) // 2, (size - layer.plan.resized_height) // 2)
        return layer


def _covered(record: Record, plan: ResizePlan, crowd: bool) -> np.ndarray:
    chosen = (instance for instance in record.instances if instance.crowd == crowd)
    pieces = [[ring * plan.scale for ring in piece] for instance in chosen for piece in instance.pieces]
    return coco_mask.decode(pieces_to_rle(pieces, plan.resized_height, plan.resized_width)) > 0
