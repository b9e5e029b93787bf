"""A predicted mask, held as the few cells under its box and turned into RLE or outlines on demand."""

import math

import numpy as np
from numpy.typing import NDArray

from crayfish_mm.runtime.preprocess import Frame
from crayfish_mm.runtime.shapes import Piece, Rle, runs_to_rle, trace

MASK_STRIDE = 4
"""Input pixels per prototype cell."""

MASK_LEVEL = 0.45
"""Cells learn how much of them an object covers. A leg one cell wide that straddles two covers only half of each, so
the cut is a little under a half."""


class CellMask:
    """The pixels of the original that lie in `box` and where `excess`, enlarged bilinearly, is positive.

    Attributes:
        excess: (rows, columns) cells, of which the first is at `left`, `top` in the input's grid. They cover `box`.
        cell: A cell's width and height in pixels of the original.
    """

    excess: NDArray[np.float32]
    left: int
    top: int
    cell: tuple[float, float]
    box: list[float]
    frame: Frame

    def rle(self) -> Rle:
        """Find where each pixel column crosses the level. The work grows with the box's width, not its area."""
        width, height = self.frame.width, self.frame.height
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
        """The level's contour, which is smoother than any tracing of whole pixels."""
        corner, cell, low, high = np.array([(self.left, self.top), self.cell, self.box[:2], self.box[2:]])
        pieces = []
        for piece in trace(self.excess, 0.0):
            rings = [np.minimum(np.maximum((ring + corner) * cell, low), high) for ring in piece]
            has_area = [len(ring) >= 3 and all((ring != ring[0]).any(axis=0)) for ring in rings]
            if has_area[0]:
                pieces.append([ring for ring, keep in zip(rings, has_area, strict=True) if keep])
        return list(pieces)


class BoxMask(CellMask):
    """Where the coverage that the prototypes give exceeds `MASK_LEVEL`.

    Args:
        prototypes: (rows, columns, k) over the padded input.
        coefficients: (k,).
        box: x1, y1, x2, y2 in pixels of the original.
    """

    def __init__(
        self, prototypes: NDArray[np.float32], coefficients: NDArray[np.float32], box: list[float], frame: Frame
    ) -> None:
        self.box, self.frame = box, frame
        self.cell = (MASK_STRIDE / frame.scale[0], MASK_STRIDE / frame.scale[1])
        x1, y1, x2, y2 = box
        self.left, self.top = max(math.floor(x1 / self.cell[0] - 0.5), 0), max(math.floor(y1 / self.cell[1] - 0.5), 0)
        right, bottom = math.floor(x2 / self.cell[0] + 1.5), math.floor(y2 / self.cell[1] + 1.5)
        logits = prototypes[self.top : bottom, self.left : right] @ coefficients
        # Enlarging the logits instead would pull edges towards the less certain side, and thin parts would shrink.
        self.excess = np.tanh(logits / 2) / 2 + (0.5 - MASK_LEVEL)


class CropMask(CellMask):
    """Where `crop`, a window of the input's pixels with its left and top at `corner`, exceeds `level`."""

    def __init__(self, crop: NDArray[np.uint8], corner: list[int], level: float, frame: Frame) -> None:
        self.excess, self.frame = crop.astype(np.float32) - level, frame
        self.left, self.top = corner
        self.cell = (1 / frame.scale[0], 1 / frame.scale[1])
        window = np.add(corner, [(0, 0), crop.shape[::-1]]) * self.cell
        self.box = np.minimum(window, (frame.width, frame.height)).ravel().tolist()
