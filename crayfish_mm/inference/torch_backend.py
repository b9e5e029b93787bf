"""Running a checkpoint's network."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from crayfish_mm.models.detectors.base import Detector, per_image
from crayfish_mm.runtime.images import Pixels
from crayfish_mm.runtime.postprocess import Outputs
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.training.hardware import device_name, has_bf16, keep_freed_memory, pick_device

_PRECISIONS = {"bf16": torch.bfloat16, "float32": torch.float32}
_MOST_GRAPHS = 4
_GRAPH_AFTER = 3  # inputs of one shape; a single photograph should not wait for a capture


class TorchBackend:
    """`auto` is bfloat16 where that is native, float16 on older GPUs, and float32 on other CPUs."""

    def __init__(self, checkpoint: Checkpoint, device: str, precision: str, threads: int | None = None) -> None:
        if threads:
            torch.set_num_threads(threads)
        keep_freed_memory()
        self.device = pick_device(device)
        otherwise = torch.float16 if self.device.type == "cuda" else torch.float32
        self.dtype = _PRECISIONS.get(precision, torch.bfloat16 if has_bf16(self.device.type) else otherwise)
        self.detector = checkpoint.detector().deploy().to(self.device)
        for module in nn.ModuleList(self.detector.autocast_parts()).modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                module.to(self.dtype)  # once, where autocast would convert them for every image
        self.card, self.has_masks = checkpoint.card, self.detector.has_masks
        self.description = f"{device_name(self.device)}, PyTorch {torch.__version__}, {str(self.dtype)[6:]}"
        self._seen: Counter[torch.Size] = Counter()
        self._graphs: dict[torch.Size, _Graph] = {}

    def __call__(self, pixels: Pixels) -> Outputs:
        return self.batch([pixels])[0]

    def batch(self, inputs: Sequence[Pixels]) -> list[Outputs]:
        """Takes inputs of one shape."""
        images = torch.from_numpy(np.stack(inputs)).permute(0, 3, 1, 2)
        half = self.dtype != torch.float32
        with torch.inference_mode(), torch.autocast(self.device.type, self.dtype, half, cache_enabled=False):
            if self.device.type == "cuda" and self.detector.graphable and len(self._graphs) < _MOST_GRAPHS:
                self._seen[images.shape] += 1
                if self._seen[images.shape] == _GRAPH_AFTER:
                    self._graphs[images.shape] = _Graph(self.detector, images.to(self.device))
            if graph := self._graphs.get(images.shape):
                return graph(images)
            return self.detector.outputs(images.to(self.device))


class _Graph:
    """The network for one shape of input, as a CUDA graph. Earlier passes at that shape have warmed it up."""

    def __init__(self, detector: Detector, images: Tensor) -> None:
        self.images, self.graph = images, torch.cuda.CUDAGraph()
        with torch.cuda.device(images.device), torch.cuda.graph(self.graph):
            self.outputs = {name: tensor.float() for name, tensor in detector(images).items()}

    def __call__(self, images: Tensor) -> list[Outputs]:
        self.images.copy_(images)
        self.graph.replay()
        return per_image(self.outputs)
