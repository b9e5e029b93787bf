"""Crayfish vision: body-part segmentation and sexing."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Resolved on first use, so that `crayfish --help` imports nothing heavy.
_PUBLIC = {"Predictor": "crayfish_mm.inference.predictor", "CrayfishError": "crayfish_mm.errors"}


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_PUBLIC[name]), name)
