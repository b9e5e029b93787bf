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


class OnnxBackend(ExportedNetwork):
    def __init__(self, path: Path, precision: str, threads: int | None) -> None:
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

    def __call__(self, pixels: Pixels) -> Outputs:
        arrays = self._session.run(None, {"images": np.ascontiguousarray(pixels[None])})
        return {name: array[0] for name, array in zip(self._names, arrays, strict=True)}
