"""From a checkpoint to an ONNX or OpenVINO model, in float or INT8, that is checked against it."""
