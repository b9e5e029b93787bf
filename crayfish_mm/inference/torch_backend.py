"""Running a checkpoint's network."""

import threading
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from crayfish_mm.common.images import Pixels
from crayfish_mm.common.notices import gist, warn_once
from crayfish_mm.detection.postprocess import Outputs
from crayfish_mm.models.detectors.base import Detector, per_image
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.training.cuda_graph import CAPTURE_LOCK, CAPTURE_MODE
from crayfish_mm.training.hardware import device_name, has_bf16, keep_freed_memory, pick_device

_PRECISIONS = {"bf16": torch.bfloat16, "float32": torch.float32}
_MOST_GRAPHS = 4
_GRAPH_AFTER = 3  # inputs of one shape; a single photograph should not wait for a capture


class TorchBackend:
    """`auto` is bfloat16 where that is native, and float32 elsewhere. Several threads may share one backend."""

    def __init__(self, checkpoint: Checkpoint, device: str, precision: str, threads: int | None = None) -> None:
        if threads:
            torch.set_num_threads(threads)
        keep_freed_memory()
        self.device = pick_device(device)
        self.dtype = _PRECISIONS.get(precision, torch.bfloat16 if has_bf16(self.device) else torch.float32)
        self.detector = checkpoint.detector().deploy().to(self.device)
        for module in nn.ModuleList(self.detector.autocast_parts()).modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                module.to(self.dtype)  # once, where autocast would convert them for every image
        self.card = checkpoint.card
        self.description = f"{device_name(self.device)}, PyTorch {torch.__version__}, {str(self.dtype)[6:]}"
        self._use_graphs = self.device.type == "cuda" and self.card.config.get("cuda_graph", True)
        self._graph_lock = threading.Lock()
        self._seen: Counter[torch.Size] = Counter()
        self._graphs: dict[torch.Size, _Graph] = {}

    def __call__(self, pixels: Pixels) -> Outputs:
        return self.batch([pixels])[0]

    def batch(self, inputs: Sequence[Pixels]) -> list[Outputs]:
        """Takes inputs of one shape."""
        images = torch.from_numpy(np.stack(inputs)).permute(0, 3, 1, 2)
        half = self.dtype != torch.float32
        with torch.inference_mode(), torch.autocast(self.device.type, self.dtype, half, cache_enabled=False):
            if self._use_graphs and self.detector.graphable:
                with self._graph_lock:  # A graph has one input buffer and one set of output buffers.
                    if graph := self._graph_for(images):
                        return graph(images)
            return self.detector.outputs(images.to(self.device))

    def _graph_for(self, images: Tensor) -> "_Graph | None":
        if len(self._graphs) < _MOST_GRAPHS:
            self._seen[images.shape] += 1
            if self._seen[images.shape] == _GRAPH_AFTER:
                try:
                    self._graphs[images.shape] = _Graph(self.detector, images.to(self.device))
                except RuntimeError as error:  # The network may branch on a tensor's value, for one.
                    self._use_graphs = False
                    warn_once(f"predicting without CUDA graphs, since this network cannot run as one ({gist(error)})")
        return self._graphs.get(images.shape)


class _Graph:
    """The network for one shape of input, as a CUDA graph."""

    def __init__(self, detector: Detector, images: Tensor) -> None:
        self.images, self.graph = images, torch.cuda.CUDAGraph()
        # Without a stream of its own, torch captures on one that belongs to the first GPU that it ever captured on.
        stream = torch.cuda.Stream(images.device)
        stream.wait_stream(torch.cuda.current_stream(images.device))
        with CAPTURE_LOCK, torch.cuda.device(images.device), torch.cuda.stream(stream):
            detector(images)  # cuBLAS and cuDNN set themselves up for each thread and stream at first use.
            with torch.cuda.graph(self.graph, stream=stream, capture_error_mode=CAPTURE_MODE):
                self.outputs = {name: tensor.float() for name, tensor in detector(images).items()}

    def __call__(self, images: Tensor) -> list[Outputs]:
        self.images.copy_(images)
        self.graph.replay()
        return per_image(self.outputs)
