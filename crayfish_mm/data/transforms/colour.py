"""Transforms that change pixel values and move nothing."""

from abc import ABC, abstractmethod

import cv2
import numpy as np

from crayfish_mm.common.images import Pixels
from crayfish_mm.registry import TRANSFORMS


class PixelTransform(ABC):
    """Runs with probability `prob` on the rendered canvas, after all geometry."""

    def __init__(self, prob: float) -> None:
        self.prob = prob

    @abstractmethod
    def apply(self, pixels: Pixels, rng: np.random.Generator) -> Pixels: ...


@TRANSFORMS.register_module()
class RandomHSV(PixelTransform):
    """Turn the hue by up to `hue` of the colour circle, and scale saturation and value by 1 +- their arguments."""

    def __init__(self, hue: float = 0.015, saturation: float = 0.7, value: float = 0.4, prob: float = 1.0) -> None:
        super().__init__(prob)
        self.limits = (hue, saturation, value)

    def apply(self, pixels: Pixels, rng: np.random.Generator) -> Pixels:
        hue, saturation, value = rng.uniform(-1, 1, 3) * self.limits
        levels = np.arange(256)
        table = np.stack([(levels + round(180 * hue)) % 180, levels * (1 + saturation), levels * (1 + value)], -1)
        hsv = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), table.round().clip(0, 255).astype(np.uint8)[None])
        return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB))


@TRANSFORMS.register_module()
class GaussianBlur(PixelTransform):
    """`sigma` is the largest standard deviation, in input pixels."""

    def __init__(self, prob: float, sigma: float = 1.5) -> None:
        super().__init__(prob)
        self.sigma = sigma

    def apply(self, pixels: Pixels, rng: np.random.Generator) -> Pixels:
        return np.asarray(cv2.GaussianBlur(pixels, (0, 0), self.sigma * rng.uniform(0.3, 1)))


@TRANSFORMS.register_module()
class GaussianNoise(PixelTransform):
    """`sigma` is the largest standard deviation, in levels out of 255."""

    def __init__(self, prob: float, sigma: float = 15.0) -> None:
        super().__init__(prob)
        self.sigma = sigma

    def apply(self, pixels: Pixels, rng: np.random.Generator) -> Pixels:
        noise = rng.standard_normal(pixels.shape, np.float32) * (self.sigma * rng.uniform(0.3, 1))
        return np.asarray(cv2.add(pixels, noise, dtype=cv2.CV_8U))


@TRANSFORMS.register_module()
class SaltAndPepper(PixelTransform):
    """Make up to the share `amount` of the pixels black or white."""

    def __init__(self, prob: float, amount: float = 0.02) -> None:
        super().__init__(prob)
        self.amount = amount

    def apply(self, pixels: Pixels, rng: np.random.Generator) -> Pixels:
        noisy = pixels.reshape(-1, 3).copy()
        count = round(len(noisy) * self.amount * rng.uniform(0.3, 1))
        noisy[rng.integers(len(noisy), size=count)] = 255 * rng.integers(2, size=(count, 1))
        return noisy.reshape(pixels.shape)
