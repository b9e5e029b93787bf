"""What the values of YOLO rows mean. A row does not say, so the rows of a whole data set are judged together.

After the class come `cx cy w h` or a polygon's `x y` pairs. Tools add keypoints after a box, then a model's
confidence, then a track's number. Tracking sets in the style of FairMOT put that number before the box.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

Row = NDArray[np.float64]
"""The values after the class."""

_BOX = 4
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Columns:
    """The layout of a data set's rows.

    Attributes:
        keypoints: How many values of keypoints follow a box.
        track_first: A track's number stands before the box.
        score_and_track: A row with an even count of values ends in a confidence and a track's number.
    """

    keypoints: int = 0
    track_first: bool = False
    score_and_track: bool = False

    def split(self, row: Row) -> tuple[Row, float | None, bool]:
        """A row's box or polygon, its confidence if it has one, and whether it has a track's number."""
        if self.track_first:
            return row[1:], None, True
        if self.keypoints:
            if len(row) > _BOX and not 0 <= len(row) - _BOX - self.keypoints <= 2:
                raise ValueError(f"expected a box and {self.keypoints} values of keypoints, found {len(row)} values")
            points, extra = row[:_BOX], row[_BOX + self.keypoints :]
        else:
            count = len(row) % 2 or (2 if self.score_and_track and len(row) > _BOX else 0)
            points, extra = row[: len(row) - count], row[len(row) - count :]
        # A lone 0 or 1 may be a rounded confidence, and is harmless as that.
        tracked = bool(len(extra)) and bool(_whole(extra[-1])) and (len(extra) > 1 or extra[0] not in (0, 1))
        scores = extra[:-1] if tracked else extra
        if len(scores) > 1 or (len(scores) and not 0 <= scores[0] <= 1):
            raise ValueError(
                f"it ends in {' '.join(f'{value:g}' for value in extra)}, which is neither a confidence from 0 to 1 "
                "nor a track's number. If that is an angle, export the rotated boxes as four corners (YOLO OBB)"
            )
        return points, float(scores[0]) if len(scores) else None, tracked


def find_columns(rows: Sequence[Row], keypoints: int | None) -> Columns:
    """`keypoints` is the number of their values where that is stated, and None where it must be found out."""
    if keypoints is None:
        keypoints = _flagged_keypoints(rows)
    if keypoints:
        return Columns(keypoints)
    if rows and all(len(row) == _BOX + 1 for row in rows):
        table = np.array(rows)
        if _whole(table[:, 0]).all() and not _whole(table[:, -1]).all() and (table[:, 1:] <= 2).all():
            return Columns(track_first=True)
    # A polygon ends in a whole number only where it touches the border. Every tracked row does.
    even = [row for row in rows if len(row) > _BOX and len(row) % 2 == 0]
    tracked = bool(even) and all(_whole(row[-1]) and row[-1] >= 1 and 0 < row[-2] < 1 for row in even)
    sure = len(even) >= 5 or any(row[-1] > 1 for row in even) or all(len(row) == _BOX + 2 for row in even)
    return Columns(score_and_track=tracked and sure)


def _whole(values: Row) -> NDArray[np.bool_]:
    return np.equal(values, np.round(values))


def _table(rows: Sequence[Row]) -> Row | None:
    """The rows that are longer than a box, if all have one length, as rows of keypoints do."""
    longer = [row for row in rows if len(row) > _BOX + 1]
    return np.array(longer) if len({len(row) for row in longer}) == 1 else None


def _flagged_keypoints(rows: Sequence[Row]) -> int:
    """How many values follow the box as `x y visibility`. Visibility is 0, 1 or 2, which gives them away."""
    table = _table(rows)
    if table is None or not (count := (table.shape[1] - _BOX) // 3 * 3):
        return 0
    flags = table[:, _BOX + 2 : _BOX + count : 3]
    # A polygon along the border has zeros and ones too, but never a 2, and not in every row of many.
    sure = (flags == 2).any() or (flags.size >= 5 and not _whole(table[:, 2:_BOX]).any())
    return count if np.isin(flags, (0, 1, 2)).all() and sure else 0


def may_be_keypoints(rows: Sequence[Row]) -> bool:
    """Whether rows without visibility flags make more sense as a box and points inside it than as polygons."""
    table = _table(rows)
    if table is None:
        return False
    centres, sizes = table[:, None, :2], table[:, None, 2:_BOX]
    for step in (2, 3):
        if count := (table.shape[1] - _BOX) // step:
            points = table[:, _BOX : _BOX + count * step].reshape(len(table), count, step)[..., :2]
            unseen = (points <= 0).all(axis=2)
            inside = np.all(np.abs(points - centres) <= 0.6 * sizes, axis=2) | unseen
            if np.all(inside, axis=1).mean() >= _NEARLY_ALL and _odd_as_polygons(table) > 0.5:
                return True
    return False


def _odd_as_polygons(table: Row) -> float:
    """The share of rows whose outline would cross itself, or whose second corner would lie far from the first."""
    rings = table[:, : table.shape[1] // 2 * 2].reshape(len(table), -1, 2)
    far = (np.abs(rings[:, 1] - rings[:, 0]) > 0.6 * rings[:, 1]).any(axis=1)
    odd = far | ~shapely.is_simple(shapely.linearrings(rings))
    if rings.shape[1] == 4:
        # The diagonals of a rotated box meet at their middles.
        odd &= np.abs(rings[:, 0] + rings[:, 2] - rings[:, 1] - rings[:, 3]).max(axis=1) > 0.01
    return float(odd.mean())
