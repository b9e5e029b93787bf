"""Prediction times of an export, beside Ultralytics YOLO11n-seg in OpenVINO INT8, at 640 px and 20 instances.

    crayfish export best.ckpt --int8 --img-size 640 --out dhbc.xml
    python tools/benchmarks/predict_speed.py dhbc.xml --peer-python PEER_ENV/bin/python

The frame is the most crowded val image, and the photograph is that frame enlarged to 4032x3024 with light noise.
The two sides take turns, each in its own process. The peer is optional, lives in an environment of its own
(`pip install ultralytics openvino nncf`) and gets a copy of the data.

The peer's weights are random, which costs its network nothing but would give its post-processing huge, noisy masks.
So its graph is made to answer with what MODEL finds in the same picture, and the time that this adds is taken off.
It runs with one torch thread and with all, and is given the better time.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

SIZE, PHOTO, CONF, INSTANCES = 640, (4032, 3024), 0.001, 20
CASES = ("frame to polygons", "JPEG to polygons", "JPEG to full-size masks")
FIRST_RESULT = "import sys; from crayfish_mm import Predictor; Predictor(sys.argv[1])(sys.argv[2]).polygons"


def median_ms(work: Callable[[], Any], seconds: float) -> float:
    work()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


def report(times: list[float], boxes: Any) -> None:
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) >> 10
    area = float(np.prod(boxes[:, 2:] - boxes[:, :2], axis=1).mean())
    print("\nRESULT", json.dumps({"ms": times, "peak_mb": peak, "instances": len(boxes), "box_area": area}))


def prepare(args: argparse.Namespace) -> None:
    """Write both pictures, and MODEL's answer to each in the layout of the peer's outputs."""
    from PIL import ImageOps

    from crayfish_mm import Predictor

    labels = max(sorted((args.data / "val/labels").iterdir()), key=lambda path: len(path.read_text().splitlines()))
    frame = Image.open(args.data / "val/images" / f"{labels.stem}.jpg").convert("RGB")
    frame.save(args.scratch / "frame.png")
    noise = np.random.default_rng(0).normal(0, 2, (*PHOTO[::-1], 1)).astype(np.float32)
    photo = Image.fromarray((np.asarray(frame.resize(PHOTO)) + noise).clip(0, 255).astype(np.uint8))
    photo.save(args.scratch / "photo.jpg", quality=90)
    predictor = Predictor(args.model, CONF, INSTANCES, zoom=1)
    if predictor.card.img_size != SIZE or not predictor.card.has_masks:
        sys.exit(f"MODEL must find masks, and be exported with --img-size {SIZE}")
    for name, picture in (("frame", frame), ("photo", photo)):
        pixels = np.asarray(ImageOps.pad(picture, (SIZE, SIZE), color=(114,) * 3))
        save_answer(predictor, pixels, args.scratch / f"{name}.npz")


def save_answer(predictor: Any, pixels: np.ndarray, file: Path) -> None:
    """What our model finds in a square of `SIZE` pixels, in the layout of the peer's outputs."""
    from pycocotools import mask as coco_mask

    found, kept = predictor.network(pixels), predictor(pixels)
    # Each kept mask goes into a prototype, and each point takes the one whose box is nearest to its own.
    prototypes = np.full((32, SIZE // 4, SIZE // 4), -5, np.float32)
    for index, rle in enumerate(kept.rles):
        prototypes[index % 32] += 10 * coco_mask.decode(rle).reshape(SIZE // 4, 4, SIZE // 4, 4).mean((1, 3))
    nearest = np.abs(found["boxes"][:, None] - kept.boxes).sum(-1).argmin(1) % 32
    low, high = np.split(found["boxes"], 2, 1)
    points = np.hstack([(low + high) / 2, high - low, found["scores"], np.eye(32, dtype=np.float32)[nearest]])
    np.savez(file, points.T[None], prototypes[None])


def run_ours(args: argparse.Namespace) -> None:
    from crayfish_mm import Predictor

    predictor, photo = Predictor(args.model, CONF, INSTANCES), args.scratch / "photo.jpg"
    frame = np.asarray(Image.open(args.scratch / "frame.png"))
    cases = (lambda: predictor(frame).polygons, lambda: predictor(photo).polygons, lambda: predictor(photo).rles)
    report([median_ms(case, args.seconds) for case in cases], predictor(frame).boxes)


def export_peer(args: argparse.Namespace) -> None:
    import openvino
    import torch
    from openvino import opset13
    from ultralytics import YOLO
    from ultralytics.nn.tasks import SegmentationModel

    data = shutil.copytree(args.data, args.scratch / "data", copy_function=shutil.copyfile, dirs_exist_ok=True)
    model = YOLO("yolo11n-seg.yaml")
    network = SegmentationModel("yolo11n-seg.yaml", nc=np.load(args.scratch / "frame.npz")["arr_0"].shape[1] - 36)
    network.args, network.task, network.pt_path = model.model.args, "segment", "yolo11n-seg.yaml"
    for layer in network.modules():  # Give BN true statistics, so that values have their usual range.
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        network.train()(torch.rand(2, 3, 256, 256))
    model.model = network.eval()
    plain = Path(model.export(format="openvino", int8=True, data=data / "data.yaml", imgsz=SIZE, fraction=0.1))
    shutil.copytree(plain, "plain_openvino_model", dirs_exist_ok=True)
    for name in ("frame", "photo"):
        source = next(plain.glob("*.xml"))
        graph = openvino.Core().read_model(source)
        for result, answer in zip(graph.get_results(), np.load(f"{name}.npz").values(), strict=True):
            faint = opset13.multiply(result.input_value(0), np.float32(1e-9))
            result.input(0).replace_source_output(opset13.add(faint, np.ascontiguousarray(answer)).output(0))
        folder = shutil.copytree(plain, Path(f"{name}_openvino_model"), dirs_exist_ok=True)
        openvino.save_model(graph, folder / source.name, compress_to_fp16=False)


def run_peer(args: argparse.Namespace) -> None:
    import torch
    from ultralytics import YOLO

    plain, on_frame, on_photo = (YOLO(f"{name}_openvino_model", task="segment") for name in ("plain", "frame", "photo"))
    frame = np.asarray(Image.open("frame.png"))[..., ::-1].copy()
    options = {"imgsz": SIZE, "conf": CONF, "max_det": INSTANCES, "verbose": False, "device": "cpu"}
    pairs = [
        [model(frame, **options | {"conf": 0.999})[0].speed["inference"] for model in (on_frame, plain)]
        for _ in range(20)
    ]
    added = max(statistics.median(grafted - alone for grafted, alone in pairs), 0)
    cases = (
        lambda: on_frame(frame, **options)[0].masks.xy,
        lambda: on_photo("photo.jpg", **options, retina_masks=False)[0].masks.xy,
        lambda: on_photo("photo.jpg", **options, retina_masks=True)[0].masks.data,
    )
    times = []
    for threads in (1, len(os.sched_getaffinity(0))):
        torch.set_num_threads(threads)
        times.append([median_ms(case, args.seconds) - added for case in cases])
    report(np.min(times, 0).tolist(), on_frame(frame, **options)[0].boxes.xyxy.numpy())


def run_sahi(args: argparse.Namespace) -> None:
    """For trays.py: from tray.jpg to merged polygons, at the size of resized.npy. Every slice gives the same answer."""
    import cv2
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction
    from ultralytics import YOLO

    network = YOLO("frame_openvino_model", task="segment")
    model = AutoDetectionModel.from_pretrained("ultralytics", model=network, device="cpu", image_size=SIZE)
    found = []

    def predict() -> None:
        pixels = cv2.resize(cv2.imread("tray.jpg", cv2.IMREAD_COLOR_RGB), np.load("resized.npy").tolist())
        slices = {"slice_height": SIZE, "slice_width": SIZE, "perform_standard_pred": False, "verbose": 0}
        found[:] = get_sliced_prediction(pixels, model, **slices).object_prediction_list

    report([median_ms(predict, args.seconds)], np.array([each.bbox.to_xyxy() for each in found]))


STEPS = {step.__name__: step for step in (prepare, run_ours, export_peer, run_peer, run_sahi)}


def step(name: str, python: str, args: argparse.Namespace) -> Any:
    # Finding no font of this name in its settings folder, the peer would try to download one.
    (args.scratch / "Ultralytics").mkdir(parents=True, exist_ok=True)
    (args.scratch / "Ultralytics" / "Arial.ttf").touch()
    offline = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "OPENVINO_TELEMETRY_OPTOUT": "1"}
    environment = os.environ | offline | {"ORT_DISABLE_TELEMETRY": "1", "YOLO_CONFIG_DIR": str(args.scratch)}
    given = [args.model.resolve(), "--data", args.data.resolve(), "--scratch", args.scratch, "--seconds", args.seconds]
    command = [python, str(Path(__file__).resolve()), *map(str, given), "--step", name]
    done = subprocess.run(command, capture_output=True, text=True, cwd=args.scratch, env=environment)
    if done.returncode:
        sys.exit(f"{name} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.split("\nRESULT ")[1].splitlines()[0]) if name.startswith("run_") else None


def compare(args: argparse.Namespace) -> None:
    step("prepare", sys.executable, args)
    sides = {"run_ours": sys.executable}
    if args.peer_python:
        sides["run_peer"] = str(Path(args.peer_python).absolute())
        if not (args.scratch / "photo_openvino_model").is_dir():
            step("export_peer", sides["run_peer"], args)
    rounds = [[step(name, python, args) for name, python in sides.items()] for _ in range(args.rounds)]
    times = np.median([[side["ms"] for side in each] for each in rounds], 0)
    print(f"{'median ms':28}{'ours':>10}" + (f"{'peer':>10}{'ratio':>10}" if args.peer_python else ""))
    for case, (ours, *peer) in zip(CASES, times.T, strict=True):
        print(f"{case:28}{ours:10.1f}" + "".join(f"{each:10.1f}{each / ours:9.2f}x" for each in peer))
    for title, key in (("peak memory, MB", "peak_mb"), ("instances", "instances"), ("mean box, pixels", "box_area")):
        print(f"{title:28}" + "".join(f"{side[key]:10,.0f}" for side in rounds[-1]))
    files = [args.model, args.scratch / "photo.jpg"]
    for title, arguments in (
        ("process: Predictor, 1 image", ["-c", FIRST_RESULT, *files]),
        ("process: predict, 1 image", ["-m", "crayfish_mm", "predict", *files, "--out", args.scratch / "out"]),
    ):
        whole = partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)
        print(f"{title:28}{median_ms(whole, 0):10.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--data", type=Path, default=Path(os.environ.get("CRAYFISH_DATA", "."), "shrimp"))
    parser.add_argument("--peer-python", help="an interpreter that has ultralytics, openvino and nncf")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each case in each round")
    parser.add_argument("--scratch", type=Path, help="keep the peer's export here, for another run with this MODEL")
    parser.add_argument("--step", choices=STEPS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.step:
        STEPS[args.step](args)
        return
    with tempfile.TemporaryDirectory() as temporary:
        args.scratch = (args.scratch or Path(temporary)).resolve()
        compare(args)


if __name__ == "__main__":
    main()
