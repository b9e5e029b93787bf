"""INT8 by calibration, with NNCF. Convolutions with fixed kernels are quantised, and all else stays float."""

import logging
from collections.abc import Sequence
from typing import Any

import onnx

from crayfish_mm.common.images import Pixels
from crayfish_mm.runtime.backends.base import keep_offline

keep_offline()
logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF makes it warn of finding no CUDA.
import nncf  # noqa: E402

# The operators that NNCF may put a quantiser before and lose nothing by, since they only move or pick values.
_MOVES = {"Concat", "MaxPool", "Pad", "Slice", "Split", "Resize", "Reshape", "Transpose", "Identity", "Constant"}
_ACTIVATIONS = {"Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Mul"}
_RUNTIME_DOMAIN = "com.microsoft"
_NO_ACTIVATION: dict[str, Any] = {"activation": "LeakyRelu", "activation_params": [1.0]}


def float_nodes(graph: onnx.GraphProto) -> list[str]:
    """The names of all nodes that compute, other than convolutions with fixed kernels and their activations."""
    fixed = {tensor.name for tensor in graph.initializer}
    convolution_of: dict[str, str] = {}
    names = []
    for node in graph.node:
        variable = [name for name in node.input if name and name not in fixed]
        sources = {convolution_of.get(name) for name in variable}
        if not variable:
            fixed.update(node.output)
        elif node.op_type in ("Conv", "ConvTranspose") and len(variable) == 1:
            convolution_of[node.output[0]] = node.name
        elif node.op_type in _ACTIVATIONS and len(sources) == 1 and (source := sources.pop()):
            convolution_of[node.output[0]] = source
        elif node.op_type not in _MOVES:
            names.append(node.name)
    return names


def quantise(model: Any, keep_float: Sequence[str], inputs: Sequence[Pixels]) -> Any:
    """`model` is ONNX or OpenVINO, which keeps ONNX's names but splits a linear layer's node in two."""
    is_onnx = isinstance(model, onnx.ModelProto)
    nncf.set_log_level(logging.ERROR)
    quantised = nncf.quantize(
        _hidden(model, keep_float) if is_onnx else model,
        nncf.Dataset(inputs, lambda pixels: {"images": pixels[None]}),
        preset=nncf.QuantizationPreset.MIXED,  # SiLU's range is lopsided.
        subset_size=len(inputs),
        ignored_scope=nncf.Scope(list(keep_float), types=[] if is_onnx else ["MatMul"], validate=False),
    )
    return _restored(quantised) if is_onnx else quantised


def _hidden(model: onnx.ModelProto, keep_float: Sequence[str]) -> onnx.ModelProto:
    """NNCF fails on an ONNX convolution with a computed kernel, so each poses as an equal operator that it ignores."""
    model = onnx.shape_inference.infer_shapes(model)
    model.opset_import.append(onnx.helper.make_opsetid(_RUNTIME_DOMAIN, 1))
    for node in model.graph.node:
        if node.op_type == "Conv" and node.name in keep_float:
            node.op_type, node.domain = "FusedConv", _RUNTIME_DOMAIN
            node.attribute.extend(onnx.helper.make_attribute(*pair) for pair in _NO_ACTIVATION.items())
    return model


def _restored(model: onnx.ModelProto) -> onnx.ModelProto:
    for node in model.graph.node:
        if node.domain == _RUNTIME_DOMAIN:
            node.op_type, node.domain = "Conv", ""
            del node.attribute[-len(_NO_ACTIVATION) :]
    model.opset_import.remove(onnx.helper.make_opsetid(_RUNTIME_DOMAIN, 1))
    return model
