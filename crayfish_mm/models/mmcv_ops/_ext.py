"""Found as `mmcv._ext` when mmcv has no compiled operators, which no model of ours calls."""

from collections.abc import Callable
from typing import NoReturn


def __getattr__(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"mmcv's compiled operator {name!r} is not installed; build onedl-mmcv with its ops")

    return missing
