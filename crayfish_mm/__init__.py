"""Crayfish vision: body-part segmentation and sexing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# Resolved on first use, so that `crayfish --help` imports nothing heavy.
_PUBLIC = {
    "Animal": "animals.record",
    "CrayfishError": "common.errors",
    "Predictor": "inference.predictor",
    "Result": "inference.results",
    "agree": "workflows.agree",
    "fit": "workflows.fit",
    "evaluate": "workflows.evaluate",
    "export_model": "workflows.export",
    "label": "workflows.label",
    "train": "workflows.train",
}
__all__ = [
    "Animal",
    "CrayfishError",
    "Predictor",
    "Result",
    "agree",
    "evaluate",
    "export_model",
    "fit",
    "label",
    "train",
]

if TYPE_CHECKING:  # For editors, which do not run `__getattr__`.
    from crayfish_mm.animals.record import Animal
    from crayfish_mm.common.errors import CrayfishError
    from crayfish_mm.inference.predictor import Predictor
    from crayfish_mm.inference.results import Result
    from crayfish_mm.workflows.agree import agree
    from crayfish_mm.workflows.evaluate import evaluate
    from crayfish_mm.workflows.export import export_model
    from crayfish_mm.workflows.fit import fit
    from crayfish_mm.workflows.label import label
    from crayfish_mm.workflows.train import train


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_PUBLIC})
