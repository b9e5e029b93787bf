"""Check that a YOLO11 state dict gives the same outputs in our network as in Ultralytics.

    python tools/benchmarks/yolo11_parity.py --peer-python PEER

PEER is the Python of an environment of its own that has Ultralytics and safetensors. There, this script gives each
model random weights and the BN statistics of random images, saves them as a user would, and runs the model in float32.
Here, it loads the file as `--load-from` does.
`--fixture FILE` also writes what tests/training/test_yolo11_weights.py compares with.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

MODELS = [f"yolo11{scale}{kind}" for scale in "nsmlx" for kind in ("", "-seg")]
CLASSES, SHAPE = 80, (480, 640)
FIXTURE_MODEL, FIXTURE_SHAPE, FIXTURE_VALUES = "yolo11n-seg", (64, 96), 100


def random_weights(shapes: Mapping[str, Sequence[int]]) -> dict[str, Tensor]:
    """Each tensor is drawn from a seed that its name gives, so it is the same on any machine."""
    weights = {}
    for name, shape in shapes.items():
        noise = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
        if name.endswith("num_batches_tracked"):
            noise = np.zeros(shape)
        elif name.endswith("dfl.conv.weight"):  # It is never trained: it holds the bins' numbers.
            noise = np.arange(16).reshape(shape)
        elif len(shape) == 4:
            noise = noise * math.prod(shape[1:]) ** -0.5
        else:
            noise = np.exp(0.1 * noise) if name.endswith(("running_var", "bn.weight")) else 0.1 * noise
        weights[name] = torch.tensor(noise, dtype=torch.int64 if shape == [] else torch.float32)
    return weights


def random_images(shape: Sequence[int], seed: int = 0) -> Tensor:
    """One image of RGB values from 0 to 255, in blocks, so that it has detail at every stride."""
    blocks = np.random.RandomState(seed).randint(256, size=(1, 3, shape[0] // 16, shape[1] // 16))
    return torch.tensor(blocks.repeat(16, 2).repeat(16, 3), dtype=torch.float32)


@torch.no_grad()
def estimate_statistics(network: nn.Module, pixel_scale: float) -> nn.Module:
    """Give BN the statistics of random images. Otherwise the picture fades, and errors in deep layers do not show."""
    norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
    network.train()(pixel_scale * torch.cat([random_images((128, 128), seed) for seed in range(2, 6)]))
    for norm in norms:
        norm.running_var *= 1.1  # This keeps rounding errors from growing with every layer.
    return network.eval()


def sample(tensor: Tensor) -> Tensor:
    """A few values from all over `tensor`."""
    return tensor.flatten()[np.random.RandomState(0).permutation(tensor.numel())[:FIXTURE_VALUES]]


@torch.no_grad()
def run_peer(folder: Path) -> None:
    from ultralytics import YOLO

    for name in MODELS:
        network = YOLO(f"{name}.yaml").model.eval()
        network.load_state_dict(random_weights({key: list(each.shape) for key, each in network.state_dict().items()}))
        save_file(estimate_statistics(network, 1 / 255).state_dict(), folder / f"{name}.safetensors")
        for shape in (SHAPE, FIXTURE_SHAPE):
            answer = network(random_images(shape) / 255)[0]
            points, prototypes = answer if name.endswith("-seg") else (answer, None)
            centres, sides, scores, coefficients = points.mT.tensor_split([2, 4, 4 + CLASSES], -1)
            outputs = {"boxes": torch.cat([centres - sides / 2, centres + sides / 2], -1), "scores": scores}
            if prototypes is not None:
                outputs |= {"coefficients": coefficients, "prototypes": prototypes.permute(0, 2, 3, 1)}
            save_file({key: each.contiguous() for key, each in outputs.items()}, folder / f"{name}.{shape[0]}.outputs")


@torch.no_grad()
def compare(folder: Path) -> None:
    from crayfish_mm.config import load_config
    from crayfish_mm.models.detectors.base import build_detector
    from crayfish_mm.training.yolo11_weights import YOLO11Weights

    print("The largest difference from the peer; in brackets, that when we are given another picture.")
    for name in MODELS:
        config = "configs/yolo/yolo11n_seg.py" if name.endswith("-seg") else "configs/yolo/yolo11n.py"
        detector = build_detector(load_config(config, {"model.scale": name[6]})["model"], CLASSES).eval()
        YOLO11Weights.read(folder / f"{name}.safetensors").load_into(detector, [""] * CLASSES)
        theirs = load_file(folder / f"{name}.{SHAPE[0]}.outputs")
        same, other = (detector(random_images(SHAPE, seed)) for seed in (0, 1))
        gaps = {key: [(ours[key] - theirs[key]).abs().max() for ours in (same, other)] for key in same}
        print(f"{name:12}", ", ".join(f"{key} {gap:.1e} ({control:.1e})" for key, (gap, control) in gaps.items()))


def write_fixture(folder: Path, path: Path) -> None:
    shapes = {key: list(each.shape) for key, each in load_file(folder / f"{FIXTURE_MODEL}.safetensors").items()}
    outputs = load_file(folder / f"{FIXTURE_MODEL}.{FIXTURE_SHAPE[0]}.outputs")
    values = {key: [float(f"{value:.7g}") for value in sample(each).tolist()] for key, each in outputs.items()}
    path.write_text(json.dumps({"shapes": shapes, "outputs": values}, separators=(",", ":")) + "\n")


def main() -> None:
    if sys.argv[1:2] == ["--as-peer"]:
        run_peer(Path(sys.argv[2]))
        return
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", required=True, metavar="PEER")
    parser.add_argument("--fixture", type=Path, metavar="FILE")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        offline = os.environ | {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": folder}
        subprocess.run([args.peer_python, __file__, "--as-peer", folder], env=offline, check=True)
        compare(Path(folder))
        if args.fixture:
            write_fixture(Path(folder), args.fixture)


if __name__ == "__main__":
    main()
