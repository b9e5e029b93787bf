"""Networks and their losses. Importing this package registers every component."""

from pathlib import Path

import mmcv

# mmdet imports only if `mmcv._ext` exists. Ours comes last on the path, so a compiled mmcv still wins.
mmcv.__path__.append(str(Path(__file__).with_name("mmcv_ops")))

from crayfish_mm.models import backbones, build, decoders, detectors, heads, layers, losses, necks

__all__ = ["backbones", "build", "decoders", "detectors", "heads", "layers", "losses", "necks"]
