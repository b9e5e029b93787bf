"""What the machine is good at."""

import ctypes
import platform
from functools import cache

import torch

from crayfish_mm.errors import CrayfishError
from crayfish_mm.runtime.machine import usable_cores


@cache
def has_bf16(device_type: str) -> bool:
    """Whether bfloat16 is native. Emulated, it is slower than float32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def pick_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdigit():
        raise CrayfishError(f"unknown device {name!r}; use auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise CrayfishError(f"device {name!r} was asked for, but torch sees {torch.cuda.device_count()} GPUs")
    return torch.device(name)


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"


def loader_workers(device_type: str, processes: int) -> int:
    """A GPU needs several cores to feed it. On a CPU, loading is a small share of a step and the network needs them."""
    cores = usable_cores() // processes
    return min(max(cores - 1, 0), 12) if device_type == "cuda" else min(cores // 8, 4)


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel, which must zero it again for the next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 1 << 30)
