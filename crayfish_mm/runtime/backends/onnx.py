"""Running an export with ONNX Runtime."""

from pathlib import Path

import numpy as np

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import Pixels
from crayfish_mm.common.machine import usable_cores
from crayfish_mm.detection.postprocess import Outputs
from crayfish_mm.runtime.backends.base import CARD_KEY, ExportedNetwork, keep_offline, read_card

keep_offline()
import onnxruntime  # noqa: E402

_ERRORS_ONLY = 3
_CUDA = "CUDAExecutionProvider"


class OnnxBackend(ExportedNetwork):
    """`auto` is an NVIDIA GPU if this build of ONNX Runtime can start one, unless the export is in INT8."""

    def __init__(self, path: Path, precision: str, threads: int | None, device: str = "auto") -> None:
        kind, _, index = device.partition(":")
        if device not in ("auto", "cpu") and (kind != "cuda" or not (index or "0").isdecimal()):
            raise CrayfishError(f"unknown device {device!r}; use auto, cpu, cuda or cuda:N")
        if precision == "bf16":
            raise CrayfishError("ONNX Runtime has no bf16 on a CPU; use an OpenVINO export (.xml) for that")
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # Left to itself, it starts a thread for each of the machine's cores, even those that this process may not use.
        options.intra_op_num_threads = threads = threads or usable_cores()
        options.log_severity_level = _ERRORS_ONLY
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Decoding needs the cores between runs.
        # Without VNNI, products of full-range bytes would overflow.
        options.add_session_config_entry("session.x64quantprecision", "1")
        try:
            self._session = onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
        except Exception as error:  # Its exceptions share no other base.
            raise CrayfishError(f"{path}: not an ONNX model, or a damaged one") from error
        self._names = [output.name for output in self._session.get_outputs()]
        self.card = read_card(self._session.get_modelmeta().custom_metadata_map.get(CARD_KEY), path, self._names)
        self.files = [path]
        numbers = "INT8" if self.card.export.get("int8") else "float32"
        self.description = f"CPU, {threads} threads, ONNX Runtime {onnxruntime.__version__}, {numbers}"
        # Its CUDA provider would pass INT8 layers back to the CPU.
        wanted = kind == "cuda" or (device == "auto" and not self.card.export.get("int8"))
        if wanted and _CUDA in onnxruntime.get_available_providers():
            self._session.set_providers([(_CUDA, {"device_id": int(index or 0)}), "CPUExecutionProvider"])
        if _CUDA in self._session.get_providers():  # It falls back to the CPU if CUDA does not start.
            self.description = f"GPU {index or 0}, ONNX Runtime {onnxruntime.__version__}, {numbers}"
        elif kind == "cuda":
            raise CrayfishError(
                f"device {device!r} was asked for, but ONNX Runtime can use no GPU; install onnxruntime-gpu in place "
                "of onnxruntime, or use the checkpoint"
            )

    def __call__(self, pixels: Pixels) -> Outputs:
        arrays = self._session.run(None, {"images": np.ascontiguousarray(pixels[None])})
        return {name: array[0] for name, array in zip(self._names, arrays, strict=True)}
