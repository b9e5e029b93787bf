"""Time a training step and one prediction on the CPU, beside the `transformers` RT-DETR-R18.

python tools/benchmarks/detr_speed.py --peer PYTHON_THAT_HAS_TRANSFORMERS

Each model has random weights, runs in a process of its own, and runs as it does by default. A step is forward, loss,
backward, clipping and AdamW; ours also updates its moving average. A prediction goes from an RGB array to 300 boxes.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from timing import median_ms
from torch import Tensor

PEER = "transformers"
CLASSES = ["crayfish", "female", "male"]
OBJECTS_XYXY = [[0.1, 0.2, 0.9, 0.8], [0.45, 0.4, 0.55, 0.5]]  # an animal and its gonad, as shares of the image
LABELS = [0, 1]
OPTIMIZER = dict(lr=1e-4, weight_decay=1e-4)
CLIP_NORM = 0.1
BOXES = 300

Step = Callable[[], Tensor]
Predict = Callable[[np.ndarray], object]


def ours(name: str, images: Tensor) -> tuple[Step, Predict]:
    from mmdet.structures import DetDataSample
    from mmengine.structures import InstanceData

    from crayfish_mm import Predictor
    from crayfish_mm.config import load_config, shipped_configs
    from crayfish_mm.detection.card import ModelCard
    from crayfish_mm.models.detectors.base import build_detector
    from crayfish_mm.training.checkpoints import Checkpoint
    from crayfish_mm.training.ema import MovingAverage
    from crayfish_mm.training.hardware import has_bf16, keep_freed_memory
    from crayfish_mm.training.optimizers import build_optimizer

    keep_freed_memory()
    config = load_config(shipped_configs() / f"_base_/models/{name}.py")
    config |= dict(optimizer=dict(type="AdamW", **OPTIMIZER), schedule=dict(epochs=1))
    detector, size = build_detector(config["model"], len(CLASSES)), images.shape[-1]
    optimizer, average = build_optimizer(detector, config["optimizer"], {}), MovingAverage(detector, ramp=None)
    objects = InstanceData(bboxes=torch.tensor(OBJECTS_XYXY) * size, labels=torch.tensor(LABELS))
    samples = [DetDataSample(gt_instances=objects) for _ in images]
    images = images.contiguous(memory_format=torch.channels_last)

    def step() -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, has_bf16("cpu")):
            loss = sum(detector.loss(images, samples).values())
        descend(loss, detector, optimizer)
        average.update(1)
        return loss

    card = ModelCard(CLASSES, size, detector.resize, detector.nms_iou, 0.0, config, {}, decoder=detector.decoder_kind)
    return step, Predictor(Checkpoint(Path(), card, detector.state_dict()), max_det=BOXES, device="cpu")


def peer(images: Tensor) -> tuple[Step, Predict]:
    import transformers
    from torchvision.ops import box_convert

    backbone = transformers.RTDetrResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], out_indices=[2, 3, 4]
    )
    config = transformers.RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[128, 256, 512],
        hidden_expansion=0.5,
        decoder_layers=3,
        num_labels=len(CLASSES),
    )
    trained, predicting = (transformers.RTDetrForObjectDetection(config).train(mode) for mode in (True, False))
    optimizer = torch.optim.AdamW(trained.parameters(), fused=True, **OPTIMIZER)  # its Trainer's default
    processor = transformers.RTDetrImageProcessor(size=dict(height=images.shape[-2], width=images.shape[-1]))
    objects = dict(boxes=box_convert(torch.tensor(OBJECTS_XYXY), "xyxy", "cxcywh"), class_labels=torch.tensor(LABELS))
    pixel_values = images / 255

    def step() -> Tensor:
        loss = trained(pixel_values=pixel_values, labels=[objects] * len(images)).loss
        descend(loss, trained, optimizer)
        return loss

    @torch.inference_mode()
    def predict(frame: np.ndarray) -> object:
        outputs = predicting(**processor(images=frame, return_tensors="pt"))
        return processor.post_process_object_detection(outputs, threshold=0.0, target_sizes=[frame.shape[:2]])

    return step, predict


def descend(loss: Tensor, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM, error_if_nonfinite=True)
    optimizer.step()


def measure(name: str, args: argparse.Namespace) -> dict[str, float]:
    torch.manual_seed(0)
    images = torch.randint(256, (args.batch_size, 3, args.img_size, args.img_size), dtype=torch.uint8)
    frame = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)
    step, predict = peer(images) if name == PEER else ours(name, images)
    return {
        "predict_ms": round(median_ms(lambda: predict(frame), 2, 3 * args.steps), 1),
        "step_ms": round(median_ms(step, 1, args.steps), 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", metavar="PYTHON", help="without it, only ours are timed")
    parser.add_argument("--models", nargs="+", default=["rtdetr_r18", "scm_detr_r18"], help="in configs/_base_/models")
    parser.add_argument("--img-size", type=int, default=640)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--steps", type=int, default=5, help="timed steps; three times as many predictions are timed")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.only:
        print(json.dumps(measure(args.only, args)))
        return
    results = {}
    for name, python in (({PEER: args.peer} if args.peer else {}) | dict.fromkeys(args.models, sys.executable)).items():
        output = subprocess.check_output([python, __file__, *sys.argv[1:], "--only", name], text=True)
        results[name] = times = json.loads(output.splitlines()[-1])
        if args.peer and name != PEER:
            times |= {key.replace("_ms", "_speedup"): round(results[PEER][key] / ms, 2) for key, ms in times.items()}
    setting = {"img_size": args.img_size, "batch_size": args.batch_size, "threads": torch.get_num_threads()}
    print(json.dumps(setting | results, indent=2))


if __name__ == "__main__":
    main()
