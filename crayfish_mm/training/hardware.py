"""What the machine is good at."""

import ctypes
import os
import platform
from functools import cache

import pynvml
import torch

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.machine import usable_cores
from crayfish_mm.common.notices import gist, warn_once

_TORCH_BUILDS = "https://pytorch.org/get-started/locally/"


@cache
def has_bf16(device: torch.device | str) -> bool:
    """Whether bfloat16 is native. Emulated, it is slower than float32."""
    device = torch.device(device)
    if device.type == "cuda":
        with torch.cuda.device(device):  # One machine may have both old and new GPUs.
            return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def pick_device(name: str = "auto") -> torch.device:
    """`auto` is the GPU if it can run a kernel, and otherwise the CPU, with advice if there is a GPU that cannot."""
    kind, _, index = name.partition(":")
    if name != "auto" and (kind not in ("cpu", "cuda") or not (index or "0").isdecimal()):
        raise CrayfishError(f"unknown device {name!r}; use auto, cpu, cuda or cuda:N")
    # Lightning sets this to 1, which makes `torch.cuda.is_available()` true even if the driver is too old to start.
    # Lightning and torch's optimisers would then call CUDA, and fail, in a run on the CPU.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "0"
    if kind == "cpu":
        return torch.device(name)
    device, count = torch.device("cuda" if name == "auto" else name), torch.cuda.device_count()
    listed = int(index or 0) < count
    problem = _kernel_problem(device) if listed else _build_problem()
    if listed and not problem:
        return device
    if name != "auto":
        raise CrayfishError(f"device {name!r} was asked for, but {problem or f'torch sees {count} GPUs'}")
    if problem:
        warn_once(f"using the CPU, which is much slower, because {problem}")
    return torch.device("cpu")


def training_device_type(accelerator: str, devices: int, num_nodes: int) -> str:
    """`cpu` or `cuda`, for one process of a run that has `devices` on each node."""
    count = torch.cuda.device_count()
    if accelerator == "cpu" or not count or devices * num_nodes == 1:
        return pick_device(accelerator).type
    if devices > count:
        raise CrayfishError(f"{devices} devices were asked for, but there are {count} GPUs")
    # Each process tries only its own GPU, since trying one reserves memory on it. None may fall back to the CPU,
    # or the others would wait for it for ever.
    own = int(os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or 0)
    return pick_device(f"cuda:{own}").type


@cache
def _kernel_problem(device: torch.device) -> str | None:
    """Why a GPU that torch lists cannot compute, if it cannot. Being listed says nothing of its driver or its age."""
    try:
        torch.ones(1, device=device).add(1).item()
    except Exception as error:  # torch raises several unrelated types while it starts CUDA.
        cause = gist(error)
        if "no kernel image" in cause:
            remedy = f"Install a build of torch that supports this GPU, from {_TORCH_BUILDS}"
        elif "driver" in cause.lower():
            remedy = f"Update the NVIDIA driver, or install torch for an older CUDA, from {_TORCH_BUILDS}"
        else:
            remedy = "Check with nvidia-smi that the GPU works and that no other program fills it"
        return f"torch {torch.__version__} cannot use the GPU ({cause}). {remedy}"
    return None


def _build_problem() -> str | None:
    """Advice if the machine has an NVIDIA GPU but torch was built without CUDA, as pip's is on Windows."""
    if torch.version.cuda or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    try:
        pynvml.nvmlInit()
        name = pynvml.nvmlDeviceGetName(pynvml.nvmlDeviceGetHandleByIndex(0))
    except pynvml.NVMLError:  # There is no driver, or no GPU.
        return None
    return (
        f"torch {torch.__version__} is the CPU build and cannot use this machine's {name}. "
        f"Install the CUDA builds of torch and torchvision, from {_TORCH_BUILDS}"
    )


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
