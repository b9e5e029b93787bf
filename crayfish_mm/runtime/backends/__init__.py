"""Running an exported model, with the library that its format needs."""

from pathlib import Path

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.runtime.backends.base import FORMATS, ExportedNetwork


def open_export(
    path: Path, precision: str = "auto", threads: int | None = None, device: str = "auto"
) -> ExportedNetwork:
    if not path.is_file():
        raise CrayfishError(f"{path}: no such model file")
    if FORMATS[path.suffix.lower()] == "onnx":
        from crayfish_mm.runtime.backends.onnx import OnnxBackend

        return OnnxBackend(path, precision, threads, device)
    if device not in ("auto", "cpu"):
        raise CrayfishError(f"an OpenVINO export runs on the CPU, not on {device!r}; use the checkpoint, or ONNX")
    from crayfish_mm.runtime.backends.openvino import OpenVinoBackend

    return OpenVinoBackend(path, precision, threads)
