"""Networks and their losses. Importing this package registers every component."""

import sys
from importlib import import_module
from pathlib import Path

import mmcv

# mmdet imports only if `mmcv._ext` exists. Ours comes last on the path, so a compiled mmcv still wins.
mmcv.__path__.append(str(Path(__file__).with_name("mmcv_ops")))

# MMEngine would import all of transformers for one optimiser, which delays every command. None makes it seem absent.
if "transformers" not in sys.modules:
    sys.modules["transformers"] = None  # type: ignore[assignment]
    try:
        import_module("mmengine.optim")
    finally:
        del sys.modules["transformers"]

from crayfish_mm.models import backbones, build, decoders, detectors, heads, layers, losses, necks

__all__ = ["backbones", "build", "decoders", "detectors", "heads", "layers", "losses", "necks"]
