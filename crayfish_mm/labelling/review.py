"""Which pre-labels a person should check first: those that the model doubts, and that are unlike the ones before."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from crayfish_mm.common.images import ImageSource, read_image
from crayfish_mm.inference.results import Result

_ORDERED = 200  # After this many, doubt alone decides. Nobody checks so many before labelling again.
_LEVELS = 4


def doubt_notes(result: Result) -> dict[str, Any]:
    """For a pre-label's mark: `doubt`, from 0 to 1, and any `reasons` in words."""
    if not len(result):
        return {"doubt": 1.0, "reasons": ["nothing found"]}
    animals = result.animals
    reasons = [reason for animal in animals for reason in (*animal.doubts, animal.reason) if reason]
    doubtful = np.mean([bool(animal.doubts or animal.reason) for animal in animals]) if animals else 1
    doubt = 0.7 * (1 - result.scores.mean()) + 0.3 * doubtful
    return {
        "doubt": round(float(doubt), 3),
        "reasons": list(dict.fromkeys(reasons)) if animals else ["no whole animal"],
    }


def appearance(image: ImageSource) -> NDArray[np.floating]:
    """The roots of the picture's shares of 64 colours. Pictures of one animal on one table lie close together."""
    colours = cv2.resize(read_image(image, 64).pixels, (48, 48), interpolation=cv2.INTER_AREA) // (256 // _LEVELS)
    counts = np.bincount(colours.reshape(-1, 3).astype(int) @ _LEVELS ** np.arange(3), minlength=_LEVELS**3)
    return np.sqrt(counts / counts.sum())


def checking_order(doubts: Sequence[float], looks: Sequence[NDArray], checked: Sequence[NDArray] = ()) -> list[int]:
    """Indices into `doubts`. Each has the most doubt times distance from all that are `checked` or come before it."""
    if not doubts:
        return []
    points, weights, nearest = np.array(looks), np.array(doubts) + 0.05, np.full(len(doubts), np.sqrt(2))
    for look in checked:
        nearest = np.minimum(nearest, np.linalg.norm(points - look, axis=1))
    order: list[int] = []
    for _ in range(min(len(doubts), _ORDERED)):
        order.append(int(np.argmax(weights * (nearest + 0.05))))
        weights[order[-1]] = -1
        nearest = np.minimum(nearest, np.linalg.norm(points - points[order[-1]], axis=1))
    return order + np.argsort(-weights, kind="stable")[: len(doubts) - len(order)].tolist()
