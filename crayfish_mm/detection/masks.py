"""A predicted mask, held as the few cells under its box and turned into RLE or outlines on demand."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from crayfish_mm.detection.resize import ResizePlan
from crayfish_mm.detection.shapes import Piece, Rle, pieces_to_rle, runs_to_rle, trace

MASK_STRIDE = 4
"""Input pixels per prototype cell."""

MASK_LEVEL = 0.45
"""Cells learn how much of them an object covers. A leg one cell wide that straddles two covers only half of each, so
the cut is a little under a half."""

FINE_STRIDE = 2
"""Input pixels per prototype cell, in a model that gives `filters`."""

SEARCH_MARGIN = 0.1
"""Such a model's mask is looked for this far beyond each edge of its box, as a share of the box's side."""

LEAST_REACH = 2
"""In cells: the least distance from a box's centre at which the coordinates that a filter reads come to 1."""

_LOGIT_LEVEL = math.log(MASK_LEVEL / (1 - MASK_LEVEL))


class CellMask:
    """The pixels of the original that lie in `box` and where `excess`, enlarged bilinearly, is positive.

    Attributes:
        excess: (rows, columns) cells, of which the first is at `left`, `top` in the input's grid. They cover `box`.
        certainty: A factor, up to 1, on the instance's score.
        cell: A cell's width and height in pixels of the original.
    """

    excess: NDArray[np.float32]
    left: int
    top: int
    cell: tuple[float, float]
    box: list[float]
    plan: ResizePlan
    certainty = 1.0

    def rle(self) -> Rle:
        """The mask at the original size, as COCO RLE.

        Find where each pixel column crosses the level. The work grows with the box's width, not its area.
        """
        width, height = self.plan.width, self.plan.height
        x1, y1, x2, y2 = (math.ceil(edge - 0.5) for edge in self.box)
        rows, columns = self.excess.shape
        position = (np.arange(x1, x2, dtype=np.float32) + 0.5) / self.cell[0] - (0.5 + self.left)
        position = np.minimum(np.maximum(position, 0), columns - 1)
        before = position.astype(np.intp)
        by_column = np.concatenate([self.excess.T, self.excess.T[-1:]])
        near = by_column[before]
        # A cell that is off goes before and after each column, so that crossings come in pairs.
        values = np.full((x2 - x1, rows + 2), -1, np.float32)
        values[:, 1:-1] = near + (by_column[before + 1] - near) * (position % 1)[:, None]

        flat = values.ravel()
        positive = flat > 0
        crossing = np.flatnonzero(positive[1:] != positive[:-1])
        column, cell = np.divmod(crossing, rows + 2)
        fraction = flat[crossing] / (flat[crossing] - flat[crossing + 1])
        row = np.ceil((cell + fraction + (self.top - 0.5)) * self.cell[1] - 0.5).astype(np.int64)
        row[cell == 0], row[cell == rows] = y1, y2
        flips = (column + x1) * height + np.minimum(np.maximum(row, y1), y2)
        # Two flips at one pixel cancel.
        flips, repeats = np.unique(flips, return_counts=True)
        flips = flips[(repeats % 2 == 1) & (flips < width * height)]
        edges = np.concatenate([[0], flips, [width * height]])
        return runs_to_rle(edges[1:] - edges[:-1], height, width)

    def pieces(self) -> list[Piece]:
        """The mask's outlines. They follow the contour of the level, which is smoother than whole pixels."""
        corner, cell, low, high = np.array([(self.left, self.top), self.cell, self.box[:2], self.box[2:]])
        pieces = []
        for piece in trace(self.excess, 0.0):
            rings = [np.minimum(np.maximum((ring + corner) * cell, low), high) for ring in piece]
            has_area = [len(ring) >= 3 and all((ring != ring[0]).any(axis=0)) for ring in rings]
            if has_area[0]:
                pieces.append([ring for ring, keep in zip(rings, has_area, strict=True) if keep])
        return list(pieces)


class OutlineMask(CellMask):
    """A mask that someone drew, so that labels can be measured as predictions are."""

    def __init__(self, pieces: Sequence[Piece], width: int, height: int) -> None:
        self._pieces, self._shape = list(pieces), (height, width)

    def rle(self) -> Rle:
        return pieces_to_rle(self._pieces, *self._shape)

    def pieces(self) -> list[Piece]:
        return self._pieces


class BoxMask(CellMask):
    """Where the coverage that the prototypes give exceeds `MASK_LEVEL`.

    Args:
        prototypes: (rows, columns, k) over the padded input.
        coefficients: (k,).
        box: x1, y1, x2, y2 in pixels of the original.
    """

    def __init__(
        self, prototypes: NDArray[np.float32], coefficients: NDArray[np.float32], box: list[float], plan: ResizePlan
    ) -> None:
        self.box, self.plan = box, plan
        self.cell = (MASK_STRIDE / plan.scale[0], MASK_STRIDE / plan.scale[1])
        x1, y1, x2, y2 = box
        self.left, self.top = max(math.floor(x1 / self.cell[0] - 0.5), 0), max(math.floor(y1 / self.cell[1] - 0.5), 0)
        right, bottom = math.floor(x2 / self.cell[0] + 1.5), math.floor(y2 / self.cell[1] + 1.5)
        self.excess = _excess(prototypes[self.top : bottom, self.left : right] @ coefficients)


class FilterMask(CellMask):
    """The instance's own two-layer network, run on each cell near its box. `box` becomes the mask's own extent.

    logit = w . ReLU(W (prototypes, u, v, 1)) + b, where u and v run from -1 to 1 across the given box.

    Its certainty is the square of its cells' mean probability (after Wang et al., 2020), so vague masks rank lower.

    Args:
        prototypes: (rows, columns, k) over the padded input.
        filters: W row by row, then w and b.
        box: x1, y1, x2, y2 in pixels of the original. It is kept if the mask is empty.
    """

    def __init__(
        self, prototypes: NDArray[np.float32], filters: NDArray[np.float32], box: list[float], plan: ResizePlan
    ) -> None:
        self.box, self.plan = box, plan
        self.cell = (FINE_STRIDE / plan.scale[0], FINE_STRIDE / plan.scale[1])
        left, u = _searched(box[0] / self.cell[0], box[2] / self.cell[0], plan.resized_width)
        top, v = _searched(box[1] / self.cell[1], box[3] / self.cell[1], plan.resized_height)
        k = prototypes.shape[2]
        width = len(filters) // (k + 4)
        first = filters[: -width - 1].reshape(width, k + 3)
        hidden = first[:, :k] @ prototypes[top : top + len(v), left : left + len(u)].reshape(-1, k).T
        planes = hidden.reshape(width, len(v), len(u))
        planes += first[:, k, None, None] * u
        # max(a, -b) + b is ReLU(a + b), and the second layer can add the b of a whole row at once.
        by_row = first[:, k + 1, None] * v + first[:, k + 2, None]
        np.maximum(planes, -by_row[..., None], out=planes)
        second = filters[-width - 1 : -1]
        logits = (second @ hidden).reshape(len(v), len(u)) + (second @ by_row + filters[-1])[:, None]

        inside = logits > _LOGIT_LEVEL
        x, y, wide, tall = cv2.boundingRect(inside.view(np.uint8))
        columns, rows = slice(max(x - 1, 0), x + wide + 1), slice(max(y - 1, 0), y + tall + 1)
        self.left, self.top, self.excess = left + columns.start, top + rows.start, _excess(logits[rows, columns])
        if wide:
            x1, x2 = (min((self.left + x) * self.cell[0], plan.width) for x in _extent(self.excess.max(0).tolist()))
            y1, y2 = (min((self.top + y) * self.cell[1], plan.height) for y in _extent(self.excess.max(1).tolist()))
            if x2 > x1 and y2 > y1:
                self.box = [x1, y1, x2, y2]
                self.certainty = (float(self.excess[inside[rows, columns]].mean()) + MASK_LEVEL) ** 2
                return
        self.excess, self.certainty = np.full((1, 1), -1, np.float32), 0.0


class CropMask(CellMask):
    """Where `crop`, a window of the input's pixels with its left and top at `corner`, exceeds `level`."""

    def __init__(self, crop: NDArray[np.uint8], corner: list[int], level: float, plan: ResizePlan) -> None:
        self.excess, self.plan = crop.astype(np.float32) - level, plan
        self.left, self.top = corner
        self.cell = (1 / plan.scale[0], 1 / plan.scale[1])
        window = np.add(corner, [(0, 0), crop.shape[::-1]]) * self.cell
        self.box = np.minimum(window, (plan.width, plan.height)).ravel().tolist()


def _excess(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    """How far each cell's probability lies above the level that makes a mask.

    Enlarging the logits instead would pull edges towards the less certain side, and thin parts would shrink.
    """
    return np.asarray(np.tanh(logits / 2) / 2 + (0.5 - MASK_LEVEL), np.float32)


def _searched(low: float, high: float, pixels: int) -> tuple[int, NDArray[np.float32]]:
    """Along one axis of a box in cells, in an input with a picture `pixels` long: the first cell to look at, and the
    coordinate of each."""
    margin, reach = SEARCH_MARGIN * (high - low) + 1, max((high - low) / 2, LEAST_REACH)
    first, end = max(math.floor(low - margin), 0), min(math.ceil(high + margin), math.ceil(pixels / FINE_STRIDE))
    return first, (np.arange(first, end, dtype=np.float32) + (0.5 - (low + high) / 2)) / reach


def _extent(peaks: list[float]) -> tuple[float, float]:
    """Where a line through the cells' centres rises above 0 and falls again. Only the end cells can be below."""

    def inset(end: float, *inner: float) -> float:
        return 0.5 + end / (end - inner[0]) if inner and end < 0 < inner[0] else 0.0

    return inset(*peaks[:2]), len(peaks) - inset(*peaks[:-3:-1])
