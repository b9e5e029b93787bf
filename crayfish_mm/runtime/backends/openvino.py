"""Running an export with OpenVINO."""

import os
import threading
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import cache_folder
from crayfish_mm.common.images import Pixels
from crayfish_mm.common.machine import usable_cores
from crayfish_mm.detection.postprocess import Outputs
from crayfish_mm.runtime.backends.base import CARD_KEY, ExportedNetwork, keep_offline, read_card

keep_offline()
import openvino  # noqa: E402

CHECKSUM_KEY = "crayfish_weights"

_MOST_SHAPES = 4
_ANY_SHAPE = (-1, -1, 3)


def checksum(weights: bytes) -> str:
    return f"{zlib.crc32(weights):08x}"


class OpenVinoBackend(ExportedNetwork):
    """The first few shapes of input each get a network compiled for them; any others share a slower one.

    `auto` is bfloat16 where that is native, if the export allows it.
    """

    def __init__(self, path: Path, precision: str, threads: int | None) -> None:
        self.files = [path, path.with_suffix(".bin")]
        if not self.files[1].is_file():
            raise CrayfishError(f"{path}: its weights, {self.files[1].name}, must be in the same folder")
        self._core = openvino.Core()
        weights = self.files[1].read_bytes()
        try:
            self._model = self._core.read_model(path.read_bytes(), weights)
        except RuntimeError as error:
            raise CrayfishError(f"{path}: not an OpenVINO model, or it or {self.files[1].name} is damaged") from error
        names = [name for output in self._model.outputs for name in output.names]
        self.card = read_card(self._stored(CARD_KEY), path, names)
        if self._stored(CHECKSUM_KEY) != checksum(weights):
            raise CrayfishError(f"{self.files[1]} is damaged, or is not the one that was exported with {path.name}")
        self._names = [output.any_name for output in self._model.outputs]

        native = "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        half = native and (precision == "bf16" or (precision == "auto" and self.card.export["bf16"]))
        threads = threads or usable_cores()
        self._settings: dict[str, Any] = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "bf16" if half else "f32",
            "INFERENCE_NUM_THREADS": threads,
            # Pinned, the threads of two processes would crowd on to the same cores.
            "ENABLE_CPU_PINNING": False,
        }
        with suppress(OSError):  # A read-only cache only costs time.
            (cache := cache_folder("openvino")).mkdir(parents=True, exist_ok=True)
            self.cache = cache if os.access(cache, os.W_OK) else None
        self._requests: dict[tuple[int, ...], Any] = {}
        self._busy = threading.Lock()
        numbers = ("INT8 and " if self.card.export["int8"] else "") + ("bfloat16" if half else "float32")
        self.description = f"CPU, {threads} threads, OpenVINO {openvino.__version__.partition('-')[0]}, {numbers}"

    def __call__(self, pixels: Pixels) -> Outputs:
        with self._busy:
            shape = pixels.shape if pixels.shape in self._requests or len(self._requests) < _MOST_SHAPES else _ANY_SHAPE
            if shape not in self._requests:
                model = self._model.clone()
                model.reshape([1, *shape])
                settings = self._settings | {"CACHE_DIR": str(self.cache or "")}
                self._requests[shape] = self._core.compile_model(model, "CPU", settings).create_infer_request()
            request = self._requests[shape]
            if shape == _ANY_SHAPE:
                arrays = request.infer(pixels[None]).to_tuple()
            else:  # The network writes straight into new arrays, which saves copying them.
                arrays = [np.empty(tensor.shape, np.float32) for tensor in request.output_tensors]
                for index, array in enumerate(arrays):
                    request.set_output_tensor(index, openvino.Tensor(array, shared_memory=True))
                request.infer(pixels[None], share_outputs=True)
        return {name: array[0] for name, array in zip(self._names, arrays, strict=True)}

    def _stored(self, key: str) -> str | None:
        return self._model.get_rt_info([key]).astype(str) if self._model.has_rt_info([key]) else None
