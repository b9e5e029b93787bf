"""`crayfish heatmap`: Grad-CAM (Selvaraju et al., 2017) for detectors.

element-wise: heat_c = sum_k ReLU(dy_c / dA_k * A_k)        pooled: heat_c = ReLU(sum_k mean(dy_c / dA_k) A_k)

A_k is channel k of a map that the neck gives, and y_c sums the logits of the predictions of class c that reach the
model's threshold. The maps' heats are added, each class is scaled to a peak of 1, and the hottest class is shown.
The pooled form is the original. It was made for classifiers that pool their maps, and on a detector it spreads heat
over the ground, so the default keeps each cell's own gradient.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import matplotlib
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.common.images import IMAGE_SUFFIXES, Photo, read_image
from crayfish_mm.common.results_folder import replacing_results
from crayfish_mm.config import parse
from crayfish_mm.data.formats import ReadOptions, scan_dataset
from crayfish_mm.data.records import Record
from crayfish_mm.data.sample import locate
from crayfish_mm.detection.card import ModelCard
from crayfish_mm.detection.resize import ResizePlan
from crayfish_mm.evaluation.figures import Panel, panel_photo, plot_panels
from crayfish_mm.training.checkpoints import Checkpoint
from crayfish_mm.training.hardware import pick_device
from crayfish_mm.training.provenance import own_images
from crayfish_mm.workflows.evaluate import spread
from crayfish_mm.workflows.predict import list_images

_COLOURS = "jet"
_SHEET = "heatmaps.jpg"
_SHEET_ROWS = 8


class GradCam:
    """`layer` names the module whose output is looked at. `label` keeps to one class."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        layer: str | None = None,
        label: str | None = None,
        pooled: bool = False,
        device: str = "auto",
    ) -> None:
        self.card, self._path, self._device = checkpoint.card, checkpoint.path, pick_device(device)
        self._pooled, classes = pooled, self.card.classes
        if label is not None and label not in classes:
            raise CrayfishError(f"{self._path} has no class {label!r}. {suggest(label, classes)}")
        self._class_ids = range(len(classes)) if label is None else [classes.index(label)]
        self._detector = checkpoint.detector().requires_grad_(False).to(self._device)
        modules = dict(self._detector.named_modules())
        usual = [name for part in ("neck", "backbone") for name in modules if name.split(".")[-1] == part]
        self._layer = layer or next(iter(usual), "neck")
        if self._layer not in modules:
            shallow = [name for name in modules if name and name.count(".") <= self._layer.count(".")]
            raise CrayfishError(f"{self._path} has no layer {self._layer!r}. {suggest(self._layer, shallow)}")
        self._module = modules[self._layer]

    def __call__(self, photo: Photo) -> NDArray[np.float32]:
        """Heat from 0 to 1 over the whole picture, at the network's resolution. All 0 where nothing is found."""
        plan = ResizePlan.fit(photo.width, photo.height, self.card.img_size, self.card.resize)
        images = torch.from_numpy(plan.pad(plan.resize(photo.pixels)))[None].permute(0, 3, 1, 2).to(self._device)
        heat = torch.zeros(plan.resized_height, plan.resized_width, device=self._device)
        with torch.enable_grad():
            maps, scores = self._run(images)
            for class_id in self._class_ids:
                sure = scores[scores[:, class_id] >= self.card.threshold, class_id]
                if len(sure):
                    own = _class_heat(sure.logit(1e-6).sum(), maps, plan, self._pooled)
                    heat = heat.maximum(own / own.max().clamp(min=1e-20))
        return heat.cpu().numpy()

    def _run(self, images: Tensor) -> tuple[list[Tensor], Tensor]:
        """The layer's feature maps, and the (predictions, classes) scores as a function of them."""
        maps: list[Tensor] = []

        def watched(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(watched, value))
            if not isinstance(value, Tensor) or value.ndim != 4:
                return value
            maps.append(value.detach().requires_grad_())
            return maps[-1].clone()  # The next layer may work in place.

        def hook(module: nn.Module, inputs: Any, output: Any) -> Any:
            return watched(output)

        with self._module.register_forward_hook(hook):
            try:
                scores = self._detector(images)["scores"][0]
            except (NotImplementedError, CrayfishError):  # It does its own post-processing.
                scores = torch.zeros(0)
        if not scores.requires_grad:
            raise CrayfishError(
                f"{self._path}: no Grad-CAM for this model at {self._layer!r}. That needs a feature map there, and "
                "scores with gradients, which MMDetection's own detectors do not give"
            )
        return maps, scores


def _class_heat(target: Tensor, maps: Sequence[Tensor], plan: ResizePlan, pooled: bool) -> Tensor:
    gradients = torch.autograd.grad(target, maps, retain_graph=True, materialize_grads=True)
    heats = [
        (gradient.mean((2, 3), keepdim=True) * features.detach()).sum(1, keepdim=True).relu()
        if pooled
        else (gradient * features.detach()).relu().sum(1, keepdim=True)
        for features, gradient in zip(maps, gradients, strict=True)
    ]
    total = torch.cat([F.interpolate(heat, plan.input_shape, mode="bilinear") for heat in heats]).sum((0, 1))
    return total[: plan.resized_height, : plan.resized_width]


def write_heatmaps(
    models: Sequence[Path],
    images: str | Path,
    out: Path,
    names: Sequence[str] | None = None,
    limit: int = _SHEET_ROWS,
    layer: str | None = None,
    label: str | None = None,
    pooled: bool = False,
    device: str = "auto",
) -> dict[str, Any]:
    """Write a row of heat maps for each of at most `limit` images, and the first rows together as `heatmaps.jpg`."""
    if names and len(names) != len(models):
        raise CrayfishError(f"--names has {len(names)} names for {len(models)} models")
    if limit < 1:
        raise CrayfishError(f"--limit must be 1 or more, not {limit}")
    source, names = locate(images), names or _names(models)
    if out.resolve().is_relative_to(source.resolve()):
        raise CrayfishError(f"{out} lies in the folder of images; give another --out")
    cams = [GradCam(Checkpoint.read(model), layer, label, pooled, device) for model in models]
    found, records, warnings = _pictures(source, out, cams[0].card)
    chosen = {image: Path("images", found[image].with_suffix(".jpg")) for image in spread(list(found), limit)}
    planned = [Path(_SHEET), *chosen.values()]

    def from_older_release(out: Path) -> list[Path]:
        return [out / file for file in planned if (out / file).is_file()] if (out / _SHEET).is_file() else []

    with replacing_results(out, "heatmap", planned, from_older_release) as results:
        sheet = list[list[Panel]]()
        for image, file in chosen.items():
            photo, record = panel_photo(image), records.get(image.resolve())
            marks = {"true box": [each.box for each in record.instances if _shown(each.label, label)]} if record else {}
            row = [Panel("Image", photo, marks)]
            detailed = read_image(image, 2 * max(cam.card.img_size for cam in cams))
            for cam, name in zip(cams, names, strict=True):
                heat = cam(detailed)
                if not heat.any():
                    warnings.append(f"{name} finds nothing in {found[image]}, so it has no heat there")
                row.append(Panel(name, _tinted(photo, heat), marks))
            plot_panels(results.folder / file, [row], _COLOURS)
            if len(sheet) < _SHEET_ROWS:
                sheet.append([replace(panel, title="") for panel in row] if sheet else row)
        plot_panels(results.folder / _SHEET, sheet, _COLOURS)
    written = [str(out / file) for file in chosen.values()]
    return {"sheet": str(out / _SHEET), "files": written, "of": len(found), "warnings": warnings}


def _shown(name: str | None, wanted: str | None) -> bool:
    return name is not None and wanted in (None, name)


def _names(models: Sequence[Path]) -> list[str]:
    """As much of each path as tells the models apart."""
    paths = [path.parent if path.name == "best.ckpt" else path.with_suffix("") for path in map(Path.resolve, models)]
    shared = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(shared).as_posix() for path in paths]


def _pictures(source: Path, out: Path, card: ModelCard) -> tuple[dict[Path, Path], dict[Path, Record], list[str]]:
    """The images with their names, their labels by resolved path, and warnings.

    Of the data that the model was trained with, only the validation images are taken.
    """
    one_image = source.suffix.lower() in IMAGE_SUFFIXES
    beside = [path for path in map(source.with_suffix, (".json", ".xml")) if path.is_file()] if one_image else [source]
    try:
        dataset = scan_dataset(beside[0], parse(ReadOptions, card.config["data"]["read"])) if beside else None
    except CrayfishError:
        if not one_image and not source.is_dir():
            raise
        dataset = None
    if dataset is None:
        return list_images([source], out), {}, []
    errors = [problem for problem in dataset.problems if problem.level == "error"]
    warnings = [f"some labels could not be read, such as {errors[0]}"] if errors else []
    records = {record.source.resolve(): record for record in dataset.records if isinstance(record.source, Path)}
    own = own_images(dataset, card)
    if not one_image and own.subset("train") and (val := own.subset("val")):
        return list_images([record.source for record in val if isinstance(record.source, Path)], out), records, warnings
    if not records and not one_image and not source.is_dir():
        raise CrayfishError(f"{source}: no image could be read" + (f": {errors[0]}" if errors else ""))
    return (
        list_images([source] if one_image or (source.is_dir() and not records) else list(records), out),
        records,
        warnings,
    )


def _tinted(photo: Photo, heat: NDArray[np.float32]) -> Photo:
    colours = matplotlib.colormaps[_COLOURS](cv2.resize(heat, photo.pixels.shape[1::-1]), bytes=True)[..., :3]
    return replace(photo, pixels=photo.pixels // 2 + colours // 2)
