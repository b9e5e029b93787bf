"""Time `Predictor` on each CPU back end, from a 640 px frame to its results, as multiples of the first config's speed.

    python tools/benchmarks/backend_speed.py configs/rtdetr/rtdetr_r18.py configs/scm_detr/scm_detr_fast.py

Weights are random, which changes none of the work. The models take turns, so that they share the machine's moods.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from timing import median_ms

from crayfish_mm import Predictor
from crayfish_mm.config import load_config
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.export.formats import to_openvino, write_model
from crayfish_mm.export.graph import trace
from crayfish_mm.export.quantise import float_nodes, quantise
from crayfish_mm.models.detectors.base import build_detector
from crayfish_mm.training.checkpoints import Checkpoint

SIZE, INSTANCES = 640, 20
BACKENDS = ("PyTorch", "PyTorch float32", "ONNX Runtime", "OpenVINO", "OpenVINO INT8")


def predictors(path: str, frame: np.ndarray, folder: Path) -> Iterator[Predictor]:
    config = load_config(path)
    detector = build_detector(config["model"], 3)
    for parameter in detector.parameters():  # A runtime might drop a layer that is all zeros.
        parameter.data += 0.01 * torch.randn_like(parameter)
    card = ModelCard(
        ["a", "b", "c"], SIZE, detector.resize, detector.nms_iou, 0.0, config, {}, decoder=detector.decoder_kind
    )
    checkpoint = Checkpoint(Path(), card, detector.state_dict())
    yield from (Predictor(checkpoint, 0, INSTANCES, "cpu", precision) for precision in ("auto", "float32"))
    graph = trace(detector, SIZE)
    for name, model in (
        ("float.onnx", graph),
        ("float.xml", to_openvino(graph)),
        ("int8.xml", quantise(to_openvino(graph), float_nodes(graph.graph), [frame])),
    ):
        facts = {"int8": "int8" in name, "bf16": detector.nms_iou is not None}
        write_model(model, replace(card, export=facts), folder / name)
        yield Predictor(folder / name, 0, INSTANCES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("configs", nargs="+")
    args = parser.parse_args()
    frame = np.random.default_rng(0).integers(0, 256, (SIZE, SIZE, 3), np.uint8)
    with tempfile.TemporaryDirectory() as scratch:
        models = [list(predictors(path, frame, Path(scratch))) for path in args.configs]
        print(f"{'median ms':18}" + "".join(f"{Path(path).stem:>20}" for path in args.configs))
        for name, row in zip(BACKENDS, zip(*models, strict=True), strict=True):
            times = np.median([[median_ms(partial(predictor, frame), 2, 5) for predictor in row] for _ in range(3)], 0)
            print(f"{name:18}" + "".join(f"{f'{ms:.1f} ({times[0] / ms:.1f}x)':>20}" for ms in times), flush=True)


if __name__ == "__main__":
    main()
