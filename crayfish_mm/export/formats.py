"""A graph in each format, and its files."""

import io
import json
from pathlib import Path
from typing import Any

import onnx

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.runtime.backends.base import CARD_KEY
from crayfish_mm.runtime.backends.openvino import CHECKSUM_KEY, checksum, openvino


def to_openvino(graph: onnx.ModelProto) -> Any:
    """With a batch of one, since OpenVINO must know the shape of a computed kernel. `reshape` sets any other."""
    try:
        # `read_model` would leave each SiLU as two nodes, and NNCF would put a quantiser between them.
        model = openvino.convert_model(io.BytesIO(graph.SerializeToString()))
    except Exception as error:  # The converter raises bare `Exception` too.
        raise CrayfishError(f"OpenVINO cannot run this model; try ONNX. It says: {str(error)[-300:]}") from error
    model.reshape([1, *model.input().partial_shape[1:]])
    return model


def write_model(model: Any, card: ModelCard, path: Path) -> None:
    """Write an ONNX or OpenVINO model with its card inside."""
    text = json.dumps(card.to_dict())
    if isinstance(model, onnx.ModelProto):
        onnx.helper.set_model_props(model, {CARD_KEY: text})
        path.write_bytes(model.SerializeToString())
        return
    # The weights are a file of their own, so the graph notes which they are.
    model.set_rt_info(text, [CARD_KEY])
    openvino.save_model(model, path, compress_to_fp16=False)
    model.set_rt_info(checksum(path.with_suffix(".bin").read_bytes()), [CHECKSUM_KEY])
    openvino.save_model(model, path, compress_to_fp16=False)
