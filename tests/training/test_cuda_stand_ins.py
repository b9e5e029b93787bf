"""CUDA graphs and unusable GPUs, on a CPU, with stand-ins that behave as torch's source does."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pynvml
import pytest
import torch
from torch.testing import assert_close

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import load_config
from crayfish_mm.inference import torch_backend
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.training import cuda_graph, hardware
from crayfish_mm.training.cuda_graph import capture_raw
from crayfish_mm.training.datamodule import Batch
from crayfish_mm.training.hardware import pick_device
from crayfish_mm.workflows.train import train
from tests.toys import DHBC, quick, write_toys

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040). Please update your GPU driver."
OLD_GPU = "CUDA error: no kernel image is available for execution on the device\nFor debugging consider passing..."


@pytest.fixture(autouse=True)
def _forget_the_machine():
    """What is known of the machine, and what has been said of it, is cached for the whole process."""
    cached = [each for each in vars(hardware).values() if hasattr(each, "cache_clear")]
    for function in cached:
        function.cache_clear()
    yield
    for function in cached:
        function.cache_clear()


def graphed_on_the_cpu(module, sample, allow_unused_input):
    """`make_graphed_callables` of torch 2.11: each backward pass returns views of the same gradient buffers."""
    parameters = [each for each in module.parameters() if each.requires_grad]
    buffers = [torch.empty_like(each) for each in parameters]

    def gradients(outputs, incoming):
        pairs = [(output, each) for output, each in zip(outputs, incoming, strict=True) if output.requires_grad]
        wanted, given = zip(*pairs, strict=True)
        return torch.autograd.grad(wanted, parameters, given, allow_unused=allow_unused_input)

    warm_up = module(*sample)
    gradients(warm_up, map(torch.ones_like, warm_up))

    class Graphed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, images, *_):
            for buffer in buffers:
                buffer.fill_(torch.nan)  # The two graphs share their memory.
            with torch.enable_grad():
                ctx.outputs = module(images)
            return tuple(output.detach() for output in ctx.outputs)

        @staticmethod
        def backward(ctx, *incoming):
            pairs = zip(buffers, gradients(ctx.outputs, incoming), strict=True)
            return None, *(None if each is None else buffer.copy_(each).detach() for buffer, each in pairs)

    return lambda images: Graphed.apply(images, *parameters)


def detector_with(**backbone):
    changes = {f"model.backbone.{key}": value for key, value in backbone.items()}
    return build_detector(load_config("configs/yolo/yolo11n_seg.py", changes)["model"], 2)


@pytest.mark.parametrize("backbone", [{}, dict(type="mmdet.ResNet", depth=18, base_channels=8, with_cp=True)])
@pytest.mark.filterwarnings("ignore:torch.utils.checkpoint")
def test_accumulated_gradients_are_those_of_eager_passes(backbone, monkeypatch):
    monkeypatch.setattr(torch.cuda, "make_graphed_callables", graphed_on_the_cpu)
    eager, batches = detector_with(**backbone), torch.rand(3, 2, 3, 64, 64) * 255
    graphed = copy.deepcopy(eager)
    for raw in (eager.raw, capture_raw(graphed, batches[0])):
        for images in batches:
            sum(each.square().mean() for each in raw(images)).backward()
    found, wanted = ({name: p.grad for name, p in each.named_parameters()} for each in (graphed, eager))
    assert_close(found, wanted, rtol=1e-3, atol=1e-4)
    assert_close(dict(graphed.named_buffers()), dict(eager.named_buffers()))


@pytest.mark.filterwarnings("ignore:torch.utils.checkpoint")
def test_a_checkpointed_backbone_gives_each_gradient_once():
    """Several processes refuse a parameter whose gradient arrives twice in one backward pass."""
    backbone, arrivals = detector_with(type="mmdet.ResNet", depth=18, base_channels=8, with_cp=True).backbone, []
    for name, parameter in backbone.named_parameters():
        parameter.register_post_accumulate_grad_hook(lambda _, name=name: arrivals.append(name))
    sum(each.sum() for each in backbone(torch.rand(2, 3, 64, 64))).backward()
    assert sorted(arrivals) == sorted(dict(backbone.named_parameters()))
    assert backbone.body.layer1[0].with_cp


def test_no_batch_is_pinned_during_a_capture(monkeypatch):
    events = []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: events.append("pinned"))
    loader = threading.Thread(target=Batch(torch.zeros(1)).pin_memory)

    def capture(module, sample, allow_unused_input, capture_error_mode="global"):
        loader.start()
        loader.join(0.2)
        events.append(capture_error_mode)

    monkeypatch.setattr(torch.cuda, "make_graphed_callables", capture)
    capture_raw(torch.nn.Identity(), torch.zeros(1))
    loader.join()
    assert events == ["thread_local", "pinned"]


def raising(error):
    def call(*args, **kwargs):
        raise error

    return call


def test_a_network_that_cannot_be_captured_is_told_the_setting(monkeypatch):
    error = RuntimeError("CUDA error: operation not permitted when stream is capturing\nFor debugging...")
    monkeypatch.setattr(torch.cuda, "make_graphed_callables", raising(error))
    with pytest.raises(CrayfishError, match=r"is capturing\); add --cfg-options cuda_graph=False"):
        capture_raw(torch.nn.Identity(), torch.zeros(1))
    assert not cuda_graph.CAPTURE_LOCK.locked()


class Brightness(torch.nn.Module):
    """A detector whose only box is the picture's mean. A replay recomputes it into the captured buffer."""

    graphable, has_masks = True, False

    def deploy(self):
        return self

    def autocast_parts(self):
        return []

    def forward(self, images):
        self.latest = images, images.float().mean((1, 2, 3))[:, None]
        return {"boxes": self.latest[1]}

    def outputs(self, images):
        return [{"boxes": row.numpy()} for row in images.float().mean((1, 2, 3))[:, None]]


@pytest.fixture
def gpus(monkeypatch):
    """Two GPUs without bfloat16, whose tensors stay on the CPU. `open` gives a backend, and `captures` lists graphs."""
    state = SimpleNamespace(captures=[], after_replay=lambda: None)

    class OnGpu(torch.Tensor):
        device = property(lambda _: state.device)

    @contextmanager
    def capture(graph, stream=None, capture_error_mode="global"):
        yield
        graph.buffers = state.detector.latest
        state.captures.append((stream and stream.device.index, capture_error_mode))

    class Graph:
        def replay(self):
            images, boxes = self.buffers
            boxes.copy_(images.float().mean((1, 2, 3))[:, None])
            state.after_replay()

    def open_backend(device, **config):
        state.device, state.detector = torch.device(device), Brightness()
        checkpoint = SimpleNamespace(detector=lambda: state.detector, card=SimpleNamespace(config=config))
        return torch_backend.TorchBackend(checkpoint, device, "auto")

    stand_ins = {
        "graph": capture,
        "CUDAGraph": Graph,
        "Stream": lambda device: SimpleNamespace(device=device, wait_stream=lambda _: None),
        "current_stream": lambda device: None,
        "stream": nullcontext,
        "device": nullcontext,
        "get_device_name": str,
        "is_bf16_supported": lambda including_emulation=True: including_emulation,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch_backend, "pick_device", torch.device)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: tensor.clone().as_subclass(OnGpu))
    monkeypatch.setattr(torch.Tensor, "cpu", torch.Tensor.clone)
    state.open = open_backend
    return state


def brightness(backend, values):
    return [float(backend(np.full((4, 4, 3), value, np.uint8))["boxes"][0]) for value in values]


def test_each_gpu_captures_on_a_stream_of_its_own(gpus):
    for device in ("cuda:0", "cuda:1"):
        assert brightness(gpus.open(device), range(5)) == [0, 1, 2, 3, 4]
    assert gpus.captures == [(0, "thread_local"), (1, "thread_local")]


def test_turning_graphs_off_reaches_prediction(gpus):
    assert brightness(gpus.open("cuda:0", cuda_graph=False), range(5)) == [0, 1, 2, 3, 4]
    assert gpus.captures == []


def test_prediction_goes_on_without_a_graph_that_cannot_be_captured(gpus, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "graph", raising(RuntimeError("operation not permitted when stream is capturing")))
    assert brightness(gpus.open("cuda:0"), range(5)) == [0, 1, 2, 3, 4]
    assert "without CUDA graphs" in capsys.readouterr().err


def test_threads_that_share_a_graph_get_their_own_results(gpus):
    backend, both = gpus.open("cuda:0"), threading.Barrier(2)
    brightness(backend, range(3))

    def let_the_other_thread_replay():
        with pytest.raises(threading.BrokenBarrierError):
            both.wait(0.3)

    gpus.after_replay = let_the_other_thread_replay
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda value: brightness(backend, [value]), (10, 20))) == [[10], [20]]


def test_a_gpu_without_bfloat16_computes_in_float32(gpus):
    assert gpus.open("cuda:0").dtype == torch.float32


@pytest.fixture
def unusable_gpus(monkeypatch):
    """NVML lists two GPUs, as Lightning has torch ask it, but CUDA raises the given error when it starts."""

    def install(message):
        monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
        monkeypatch.setattr(torch.cuda, "_is_compiled", lambda: True)
        monkeypatch.setattr(torch.cuda, "_device_count_nvml", lambda: 2)
        monkeypatch.setattr(torch.cuda, "_lazy_init", raising(RuntimeError(message)))
        monkeypatch.setattr(torch.cuda, "_cached_device_count", None)

    if not torch.version.cuda or torch._C._cuda_getDeviceCount():
        pytest.skip("needs a CUDA build of torch and no working GPU")
    return install


@pytest.mark.parametrize(
    ("message", "advice"),
    [(OLD_DRIVER, "Update the NVIDIA driver"), (OLD_GPU, "supports this GPU"), ("CUDA error: out of memory", "-smi")],
)
def test_a_gpu_that_cannot_compute_gives_the_cpu_and_advice(message, advice, unusable_gpus, capsys):
    unusable_gpus(message)
    assert [pick_device().type, pick_device().type] == ["cpu", "cpu"]
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count(advice), printed.err.count("\n")) == ("", 1, 1)
    for name in ("cuda", "cuda:1"):
        with pytest.raises(CrayfishError, match=f"{name}' was asked for.*{advice}"):
            pick_device(name)


@pytest.mark.parametrize(("accelerator", "warnings"), [("auto", 1), ("cpu", 0)])
def test_lightning_and_its_workers_train_beside_an_old_driver(accelerator, warnings, unusable_gpus, tmp_path, capsys):
    unusable_gpus(OLD_DRIVER)
    changes = quick(write_toys(tmp_path / "toys", 10), tmp_path / "run", epochs=1)
    metrics = train(load_config(DHBC, changes | {"accelerator": accelerator, "data.workers": 1})).metrics
    assert metrics["device"].startswith("CPU")
    assert capsys.readouterr().err.count("Update the NVIDIA driver") == warnings


def test_one_of_several_processes_tries_its_own_gpu_and_never_falls_back(unusable_gpus, monkeypatch):
    unusable_gpus(OLD_DRIVER)
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(CrayfishError, match="'cuda:1' was asked for"):
        hardware.training_device_type("auto", devices=2, num_nodes=1)
    with pytest.raises(CrayfishError, match="3 devices were asked for, but there are 2 GPUs"):
        hardware.training_device_type("auto", devices=3, num_nodes=1)
    assert hardware.training_device_type("cpu", devices=2, num_nodes=1) == "cpu"


def test_a_gpu_that_computes_is_chosen_in_silence(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", lambda *shape, device: torch.zeros(shape))
    assert (pick_device().type, capsys.readouterr().err) == ("cuda", "")
    with pytest.raises(CrayfishError, match="torch sees 1 GPUs"):
        pick_device("cuda:1")


@pytest.mark.parametrize(("driver", "visible", "advised"), [(True, "0", True), (True, "", False), (False, "0", False)])
def test_the_cpu_build_of_torch_beside_a_gpu_gets_advice(driver, visible, advised, monkeypatch, capsys):
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.cuda, "_is_compiled", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    absent = raising(pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND))
    monkeypatch.setattr(pynvml, "nvmlInit", (lambda: None) if driver else absent)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", int)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetName", lambda handle: "RTX 4060")
    assert pick_device().type == "cpu"
    assert ("CPU build and cannot use this machine's RTX 4060" in capsys.readouterr().err) == advised
