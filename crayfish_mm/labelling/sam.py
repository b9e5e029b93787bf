"""Outlines from SAM 2.1 (Ravi et al., 2024), which finds the edges of whatever a box or a point picks out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from crayfish_mm.common.images import ImageSource, read_image
from crayfish_mm.data import geometry
from crayfish_mm.detection.boxes import Box
from crayfish_mm.detection.resize import ResizePlan
from crayfish_mm.detection.shapes import Piece, pieces_to_rle, trace
from crayfish_mm.models.hub import hub_file
from crayfish_mm.training.hardware import has_bf16, pick_device

SAM = "facebook/sam2.1-hiera-tiny"

_SIDE, _CELLS = 1024, 256
"""SAM sees a square of `_SIDE` pixels, and answers on a grid of `_CELLS`."""
_MEAN, _STD = np.array([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]], np.float32)
_MARGIN = 0.15
_SMALLEST_PIECE = 0.05  # of the largest piece's area


@dataclass(frozen=True)
class Prompt:
    """A box around one object, points on it, or both, in pixels of the upright original."""

    box: Box | None = None
    points: Sequence[tuple[float, float]] = ()


@dataclass(frozen=True)
class Window:
    """The part of a photograph that SAM looks at: its `corner`, and the `cell` size of the answers, both as x and y."""

    corner: NDArray[np.floating]
    cell: NDArray[np.floating]

    def cells_of(self, pieces: Sequence[Piece]) -> NDArray[np.bool_]:
        on_grid = geometry.moved(pieces, lambda ring: (ring - self.corner) / self.cell)
        return np.ascontiguousarray(coco_mask.decode(pieces_to_rle(on_grid, _CELLS, _CELLS)) > 0)

    def pieces_of(self, logits: NDArray[np.float32]) -> list[Piece]:
        """The outlines of an answer, without specks."""
        pieces = geometry.moved(trace(logits, 0), lambda ring: ring.clip(0, _CELLS) * self.cell + self.corner)
        areas = [geometry.area([piece]) for piece in pieces]
        return [piece for piece, area in zip(pieces, areas, strict=True) if area > _SMALLEST_PIECE * max(areas)]


class Sam:
    """The network is loaded when it is first needed."""

    def __init__(self, device: str = "auto", precision: str = "auto") -> None:
        self.device = pick_device(device)
        self.half = precision == "bf16" or (precision == "auto" and has_bf16(self.device))

    @cached_property
    def _network(self) -> Any:
        import transformers

        transformers.logging.set_verbosity_error()  # It would warn that the files also hold a video model.
        transformers.logging.disable_progress_bar()
        files = [hub_file(SAM, name, "do without it: --no-sam") for name in ("config.json", "model.safetensors")]
        network: Any = transformers.Sam2Model.from_pretrained(files[1].parent, config=files[0])
        return network.eval().to(self.device)

    def answer(
        self, image: ImageSource, size: tuple[int, int], prompts: Sequence[Prompt]
    ) -> tuple[Window, Iterator[NDArray[np.float32]]]:
        """For each prompt, logits that are positive on its object. `size` is the photograph's width and height.

        SAM looks only at the area around the boxes, so that a small animal in a large photograph keeps its detail.
        """
        boxes = np.array([prompt.box or (0, 0, *size) for prompt in prompts])
        low, high = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
        margin = _MARGIN * (high - low).max() + 2
        low, high = np.maximum(low - margin, 0), np.minimum(high + margin, size)
        photo = read_image(image, round(max(size) * _SIDE / (high - low).max()))
        scale = np.divide(photo.pixels.shape[1::-1], size)
        (left, top), (right, bottom) = np.floor(low * scale).astype(int), np.ceil(high * scale).astype(int)
        crop = photo.pixels[top:bottom, left:right]
        window = Window(np.divide((left, top), scale), np.divide(crop.shape[1::-1], scale) / _CELLS)
        pixels = (ResizePlan(crop.shape[1], crop.shape[0], _SIDE, _SIDE).resize(crop) - _MEAN) / _STD
        features = self._run(self._network.get_image_embeddings, pixel_values=pixels.transpose(2, 0, 1)[None])
        return window, (self._logits(features, window, prompt) for prompt in prompts)

    def _logits(self, features: Any, window: Window, prompt: Prompt) -> NDArray[np.float32]:
        def in_input(points: Any) -> NDArray[np.floating]:
            return (np.reshape(points, (-1, 2)) - window.corner) / window.cell * (_SIDE / _CELLS)

        given: dict[str, Any] = {"input_boxes": in_input(prompt.box).reshape(1, 1, 4)} if prompt.box else {}
        given |= {"input_points": in_input(prompt.points)[None, None]} if prompt.points else {}
        # One point could mean a spot, a part or the whole, so SAM offers three outlines and rates them.
        vague = not prompt.box and len(prompt.points) == 1
        found = self._run(self._network, image_embeddings=features, multimask_output=vague, **given)
        return found.pred_masks[0, 0, found.iou_scores[0, 0].argmax()].float().cpu().numpy()

    def _run(self, method: Any, **inputs: Any) -> Any:
        arrays = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
        inputs |= {name: torch.from_numpy(value).float().to(self.device) for name, value in arrays.items()}
        with torch.no_grad(), torch.autocast(self.device.type, torch.bfloat16, self.half):
            return method(**inputs)


def deepest_point(cells: NDArray[np.bool_]) -> tuple[float, float]:
    """The middle of the cell that lies furthest inside a mask."""
    x, y = cv2.minMaxLoc(cv2.distanceTransform(np.pad(cells, 1).astype(np.uint8), cv2.DIST_L2, 3))[3]
    return x - 0.5, y - 0.5
