"""A model's size and arithmetic."""

import copy
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from crayfish_mm.models.detectors.base import Detector
from crayfish_mm.models.detectors.mmdet import MMDetector


def complexity(detector: Detector, img_size: int) -> dict[str, Any]:
    """`gflops` is for one square image through the deployed model, at two per multiply-add.

    Operators are counted rather than layers, so attention, dynamic convolution and CARAFE's reassembly are included.
    An MMDetection detector is counted with as many proposals and masks as its `test_cfg` allows.
    `size_mb` is the weights in float32, as checkpoints hold them, in units of 2^20 bytes.
    """
    deployed = copy.deepcopy(detector).deploy()
    if isinstance(deployed, MMDetector):
        deployed.drop_score_threshold()
    tensors = {tensor.data_ptr(): tensor for tensor in detector.state_dict().values()}  # Shared ones count once.
    # The counter cannot see into the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        deployed.outputs(torch.zeros(1, 3, img_size, img_size))
    return {
        "params": sum(parameter.numel() for parameter in detector.parameters()),
        "params_fused": sum(parameter.numel() for parameter in deployed.parameters()),
        "gflops": round(counter.get_total_flops() / 1e9, 3),
        "size_mb": round(sum(tensor.nbytes for tensor in tensors.values()) / 2**20, 2),
        "img_size": img_size,
    }
