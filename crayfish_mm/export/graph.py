"""Tracing a detector into an ONNX graph."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.detection.resize import ResizePlan
from crayfish_mm.export.rewrites import rewrite
from crayfish_mm.models.detectors.base import Detector

_OPSET = 17


class _Traceable(TorchFunctionMode):
    """Spells out the operations that the exporter lacks, or in which it would freeze a size."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func == Tensor.mT.__get__:  # type: ignore[attr-defined]
            return args[0].transpose(-1, -2)
        if func in (Tensor.unflatten, torch.unflatten) and not kwargs:
            x, axis, sizes = args
            axis %= x.ndim
            return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :])
        if func is Tensor.topk and len(args) == 2 and not kwargs:  # A narrow input may have fewer cells than queries.
            return args[0].topk(args[0].shape[-1].clamp(max=args[1]))
        return func(*args, **(kwargs or {}))


class _FromPixels(nn.Module):
    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        with _Traceable():
            return tuple(self.detector(images.permute(0, 3, 1, 2)).values())


def trace(detector: Detector, img_size: int) -> onnx.ModelProto:
    """The graph takes any batch and, unless the detector stretches its input, any sides that the stride divides.

    `detector` is used up.
    """
    network = _FromPixels(rewrite(detector.deploy())).eval()
    example = torch.zeros(1, *ResizePlan.fit(1, 1, img_size, detector.resize).input_shape, 3, dtype=torch.uint8)
    sides = {} if detector.resize == "stretch" else {1: "height", 2: "width"}
    names = list(detector(example.permute(0, 3, 1, 2)))
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # What tracing warns of, the parity check tests.
        try:
            # Tracing takes seconds, where `torch.export` takes minutes to reason about the free sides.
            torch.onnx.export(
                network,
                (example,),
                file,  # type: ignore[arg-type]
                input_names=["images"],
                output_names=names,
                dynamic_axes={"images": {0: "batch", **sides}} | {name: {0: "batch"} for name in names},
                opset_version=_OPSET,
                dynamo=False,
            )
        except RuntimeError as error:
            raise CrayfishError(f"this model cannot be exported: {str(error).splitlines()[0][:300]}") from error
    return onnx.load_from_string(file.getvalue())
