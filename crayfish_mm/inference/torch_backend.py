"""Running a checkpoint's network."""

import torch
from torch import nn

from crayfish_mm.errors import CrayfishError
from crayfish_mm.runtime.images import Pixels
from crayfish_mm.runtime.postprocess import Outputs
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.training.hardware import has_bf16, keep_freed_memory, pick_device


class TorchBackend:
    def __init__(self, checkpoint: Checkpoint, device: str, precision: str) -> None:
        if precision not in ("auto", "bf16", "float32"):
            raise CrayfishError(f"unknown precision {precision!r}; use auto, bf16 or float32")
        keep_freed_memory()
        self.device = pick_device(device)
        self.bf16 = has_bf16(self.device.type) if precision == "auto" else precision == "bf16"
        self.detector = checkpoint.detector().deploy().to(self.device)
        if self.bf16:  # once, where autocast would convert them for every image
            for module in nn.ModuleList(self.detector.autocast_parts()).modules():
                if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                    module.bfloat16()

    def __call__(self, pixels: Pixels) -> Outputs:
        images = torch.from_numpy(pixels)[None].to(self.device).permute(0, 3, 1, 2)
        with torch.inference_mode(), torch.autocast(self.device.type, torch.bfloat16, self.bf16):
            return self.detector.outputs(images)[0]
